#pragma once

#include <algorithm>

#include "cubemm/tile/buffer_ring.hpp"

namespace cubemm {

/// An L1 ring that holds one K window of its operand for as long as steps fall inside it.
template <Engine E, class Staged>
class StagedOperand {
 public:
  StagedOperand(E& engine, int first_event, int max_stages)
      : ring_(engine, Pipe::kMte2, Pipe::kMte1, first_event, max_stages) {}
  ~StagedOperand() { drop(); }

  StagedOperand(const StagedOperand&) = delete;
  StagedOperand& operator=(const StagedOperand&) = delete;

  void reset(int stages) {
    drop();
    ring_.reset(stages);
  }

  /// The window of `length` that contains `k`. `stage(slot, window)` copies it in if need be.
  template <class Stage>
  const Staged& window_at(int64_t k, int64_t length, int64_t total_k, const Stage& stage) {
    const int64_t first = k == 0 ? 0 : k / length * length;
    const Window window{first, std::min(length, total_k - first)};
    if (holding_ && window == window_) return staged_;
    drop();
    staged_ = stage(ring_.acquire(), window);
    ring_.commit();
    ring_.wait();
    window_ = window;
    holding_ = true;
    return staged_;
  }

  /// Frees the slot once the reads issued so far are done.
  void drop() {
    if (holding_) ring_.release();
    holding_ = false;
  }

 private:
  BufferRing<E> ring_;
  Staged staged_{};
  Window window_;
  bool holding_ = false;
};

}  // namespace cubemm
