// What the engine fetches at the end of a K window, for the work that comes next.
#pragma once

#include "cpu/dense_walk.hpp"
#include "cpu/engine/activations.hpp"

namespace cubemm::cpu {

class Upcoming {
 public:
  /// The operands of the tile after the current one.
  void expect(const Operand& a, const Operand& weights) {
    has_tile_ = true;
    a_ = a;
    weights_ = weights;
  }
  void forget() { has_tile_ = false; }

  /// The next weights and then the next activations, after this window of `a` times `weights`. It
  /// lasts until the next call.
  template <class Walk>
  PrefetchRange after(const Walk& walk, const KernelChoice& choice, RowAccess access,
                      const Operand& a, const Operand& weights, Window window) {
    const int64_t end = window.first + window.length;
    const bool is_last = end == a.k();
    if (is_last && !has_tile_) return {};
    if (a.groups() > 1) {
      if (!is_last || weights_.packed) return {};
      return both(memory_of_stack(weights_.elements), memory_of_stack(a_.elements));
    }

    const int64_t k = is_last ? 0 : end;
    const Operand& next_a = is_last ? a_ : a;
    const Operand& next_weights = is_last ? weights_ : weights;
    const bool stay_cached = is_last && next_weights == weights &&
                             (weights.rows() <= kPanelWidth || packs_whole(weights, a.rows()));
    const PrefetchRange first = stay_cached ? PrefetchRange{} : walk.stretch_at(next_weights, 0, k);
    if (next_a.row_index != nullptr || (is_last && next_a == a) ||
        stays_in_place(choice, access, next_a, window)) {
      return first;
    }
    const int64_t length = std::min(window.length, next_a.k() - k);
    return both(first, memory_of(next_a.elements.slice(0, k, next_a.rows(), length)));
  }

 private:
  PrefetchRange both(PrefetchRange weights, const PrefetchRange& rows) {
    constexpr double kMostBytes = 256 * kKiB;  // more would push the current tile out of L2
    if (rows.bytes() == 0) return weights;
    const auto bytes = static_cast<double>(rows.bytes());
    rows_ = bytes > kMostBytes ? rows.part(0, kMostBytes / bytes) : rows;
    if (weights.bytes() == 0) return rows_;
    if (rows_.bytes() != 0) weights.then = &rows_;
    return weights;
  }

  bool has_tile_ = false;
  Operand a_;
  Operand weights_;
  PrefetchRange rows_;
};

}  // namespace cubemm::cpu
