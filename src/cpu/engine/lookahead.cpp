// What the kernels prefetch while they work: the operands of whatever the block loop does next.
#include <algorithm>

#include "cpu/engine/engine.hpp"
#include "cpu/rows.hpp"

namespace cubemm::cpu {

/// The memory to prefetch while this step multiplies. It may point to next_rows_, so it is valid
/// until the next call.
PrefetchRange CpuEngine::memory_during(const Product& tile, Span columns, Window step) {
  const bool by_whole_rows = plan_->prefetches_whole_rows;
  const int64_t depth = by_whole_rows ? a_window_.length : plan_->kc;
  if (!by_whole_rows && step.end() < a_window_.end()) {
    return weights_.memory_of(columns, {step.end(), depth});
  }
  const Span next = weights_.block_from(columns.end());
  const PrefetchRange memory = next.length > 0 ? weights_.memory_of(next, {a_window_.first, depth})
                                               : memory_after_window(tile, depth);
  return by_whole_rows ? prefetched_during(memory, step, a_window_) : memory;
}

/// The first block of B and then the rows of A, for the next window or the next tile.
PrefetchRange CpuEngine::memory_after_window(const Product& tile, int64_t depth) {
  const bool is_last = a_window_.end() == tile.k();
  if (is_last && next_tile_ == nullptr) return {};
  const Product& next = is_last ? *next_tile_ : tile;
  if (tile.c.groups > 1) {
    if (!is_last || next.b.packed) return {};
    return followed_by(memory_of_stack(next.b.elements), memory_of_stack(next.a.elements));
  }

  const int64_t k = is_last ? 0 : a_window_.end();
  const bool b_stays_cached =
      is_last && weights_.end() <= std::max<int64_t>(plan_->nc, kPanelWidth) &&
      (weights_.end() <= kPanelWidth || plan_->kc >= tile.k()) && next.b == tile.b;
  PrefetchRange block;
  if (!b_stays_cached) {
    const TileWeights weights(*plan_, next);
    block = weights.memory_of(weights.block_from(0), {k, depth});
  }
  // The kernels prefetch rows that they read in place.
  if (plan_->reads_a_in_place || next.a.row_index != nullptr || (is_last && next.a == tile.a)) {
    return block;
  }
  const int64_t length = std::min(a_window_.length, next.k() - k);
  return followed_by(block, memory_of(next.a.elements.slice(0, k, next.a.rows(), length)));
}

PrefetchRange CpuEngine::followed_by(PrefetchRange weights, const PrefetchRange& rows) {
  if (rows.bytes() == 0) return weights;
  const double fitting =
      static_cast<double>(plan_->most_prefetched_a) / static_cast<double>(rows.bytes());
  next_rows_ = fitting < 1 ? rows.part(0, fitting) : rows;
  if (weights.bytes() == 0) return next_rows_;
  if (next_rows_.bytes() != 0) weights.then = &next_rows_;
  return weights;
}

/// These columns' share of the output, which their last step prefetches.
PrefetchRange CpuEngine::output_under(const Product& tile, Span columns) const {
  // The hardware keeps up with rows that the kernels write one after the other.
  const bool is_one_run =
      plan_->choice.is_dense() && tile.c.row_stride == direct_columns_ * tile.c.col_stride;
  const Span all = weights_.matrix_at(columns.first).columns;
  if (is_one_run || tile.c.groups > 1 || tile.scatter || all.end() != weights_.end()) return {};
  PrefetchRange rows = rows_of(tile.c);
  if (columns.length == all.length) return rows;
  rows.data += rows.row_bytes * (columns.first - all.first) / all.length;
  rows.row_bytes = rows.row_bytes * columns.length / all.length;
  return rows;
}

}  // namespace cubemm::cpu
