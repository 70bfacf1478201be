#include "cpu/dense_walk.hpp"

#include <algorithm>

namespace cubemm::cpu {

namespace {

/// A stretch that stays in L2 beside the next one, and one that stays in L1.
constexpr int64_t kStretchBytes = 128 * kKiB;
constexpr int64_t kInLanesBytes = 32 * kKiB;
/// Up to this many rows, memory sets the pace, and a stretch is few, long runs.
constexpr int64_t kMemoryBoundRows = 32;

/// [K, N] float32 weights already have the packed layout, so they can be used in place. Far-apart
/// rows would evict each other, though, which matters once a second register tile reads them.
bool is_panel_already(const ConstView& weights, int64_t rows) {
  return weights.type == DType::kFloat32 && weights.row_stride == sizeof(float) &&
         weights.rows % kLineColumns == 0 && (rows <= 6 || std::abs(weights.col_stride) <= 256);
}

}  // namespace

bool packs_whole(const Operand& weights, int64_t rows) {
  // Beyond L1, only enough rows make up for fetching the weights with nothing else to do.
  constexpr int64_t kEnoughRows = 25;
  const int64_t bytes =
      storage_bytes(weights.type(), weights.k()) * round_up(weights.rows(), kLineColumns);
  return !weights.packed && !is_mx(weights.type()) &&
         bytes <= (rows >= kEnoughRows ? 384 : 24) * kKiB;
}

bool streams(const KernelChoice& choice, const Operand& weights, int64_t rows) {
  // Streams multiply more slowly, and decode their words again for each few rows.
  const int step = choice.kernel->step_length;
  const bool is_across = is_transposed(weights);
  const bool decodes = step * bit_width(weights.type()) < 32 && (step > 1 || !is_across);
  const int64_t most_rows = decodes ? 5 : choice.kernel->row_unit + 2;
  return rows <= most_rows && (has_contiguous_rows(weights) || is_across) &&
         !choice.is_by_block() && !packs_whole(weights, rows);
}

DenseWalk::DenseWalk(const KernelChoice& choice, SumOrder order, const Operand& weights,
                     int64_t rows, Window window, const Activations& a,
                     const PackedScratch& scratch)
    : choice_(choice), rows_(rows), window_(window), depth_(window.length) {
  const DType type = weights.type();
  const auto cut = [&](int64_t columns, int64_t bytes) {
    columns_ = columns;
    const int64_t width = round_up(std::min(columns, weights.rows()), kLineColumns);
    const int64_t line_length = 8 * kCacheLine / bit_width(type);
    depth_ = even_cut(window.length, bytes / storage_bytes(type, width), line_length);
  };
  if (order == SumOrder::kInLanes) {
    columns_ = std::clamp<int64_t>(kInLanesBytes / storage_bytes(type, depth_) & -4, 4, 1024);
    in_place_ = choice.kernel->inner_products[static_cast<size_t>(type)];
  } else if (weights.packed) {
    cut(panels_width(weights, window), kPackedStretchBytes);
  } else if (scratch.holds_the_weights || packs_whole(weights, rows_)) {
    columns_ = weights.rows();
  } else if (streams(choice, weights, rows_) && a.step == 4) {
    columns_ = weights.rows();
    in_place_ = choice.kernel->stream[static_cast<size_t>(type)];
  } else if (is_transposed(weights)) {
    cut(weights.rows(), kStretchBytes);
  } else if (rows_ <= kMemoryBoundRows) {
    const int64_t width = panels_width(weights, window);
    cut(width > kPanelWidth ? width : 2 * kLineColumns, 2 * kStretchBytes);
  } else {
    cut(panels_width(weights, window), kStretchBytes);
  }
}

void DenseWalk::multiply(const WalkJob& job, PackedScratch& scratch) const {
  const Operand& weights = *job.weights;
  const int64_t word_length = 32 / bit_width(weights.type());
  if (weights.packed && window_.first % word_length != 0) {
    fail("a K window starts at ", window_.first, "; expected a multiple of 4 for packed weights");
  }
  // In packed weights, a narrow last panel has a layout of its own.
  for_each_stretch(job, columns_, depth_, window_, weights.packed.has_value(),
                   [&](const Stretch& stretch) {
                     if (in_place_ != nullptr) return multiply_in_place(job, stretch);
                     const auto [first, length] = stretch.run;
                     PrefetchRange ahead = stretch.ahead;
                     const Panel panel = panel_for(weights, stretch, scratch, ahead);
                     MultiplyJob run = multiplication_of(job, stretch, rows_, panel, ahead);
                     run.a.data += choice_.steps(first - window_.first) * run.a.step;
                     run.groups = job.groups;
                     if (first == window_.first) run.row_offsets = job.row_offsets;
                     choice_.kernel->multiply[static_cast<size_t>(weights.type())](run);
                   });
}

void DenseWalk::multiply_in_place(const WalkJob& job, const Stretch& stretch) const {
  const auto [first, length] = stretch.run;
  InPlaceJob part{job.a,
                  job.weights->elements.slice(stretch.col, first, stretch.columns, length),
                  rows_,
                  job.totals + stretch.col,
                  job.totals_stride,
                  first > 0,
                  job.row_offsets,
                  stretch.ahead,
                  first + length == job.weights->k() ? job.factor : 1};
  for (int64_t group = 0; group < job.groups; ++group) {
    in_place_(part);
    part.a.data += part.a.group_stride;
    part.b.data += part.b.group_stride;
    part.totals += rows_ * job.totals_stride;
    if (part.row_offsets != nullptr && part.a.group_stride != 0) part.row_offsets += rows_;
  }
}

/// Packing takes its share of `ahead`.
Panel DenseWalk::panel_for(const Operand& weights, const Stretch& stretch, PackedScratch& scratch,
                           PrefetchRange& ahead) const {
  const DType type = weights.type();
  const auto [first, length] = stretch.run;
  if (weights.packed) {
    const PackedPanel packed(weights, stretch.col);
    Panel panel = packed.layout.at(packed.memory, type, first);
    panel.group_stride = weights.elements.group_stride;
    return panel;
  }
  ConstView elements = weights.elements.slice(stretch.col, first, stretch.columns, length);
  if (is_panel_already(elements, rows_)) {
    return {.codes = elements.data,
            .word_stride = elements.col_stride,
            .panel_stride = kPanelWidth * sizeof(float),
            .group_stride = elements.group_stride};
  }
  if (elements.group_stride == 0) elements.groups = 1;
  const PanelLayout layout(type, stretch.columns, length);
  const int64_t bytes = ceil_div(stretch.columns, kPanelWidth) * layout.bytes;
  uint8_t* memory = scratch.memory.reserve(elements.groups * bytes + kPanelSlack);
  const bool is_whole = stretch.columns == weights.rows() && length == weights.k();
  if (!is_whole || !scratch.holds_the_weights) {
    const double share = ahead.bytes() == 0 ? 0 : packing_share(rows_);
    choice_.rows->pack({elements, {}, memory, ahead.part(0, share)});
    ahead = ahead.part(share, 1);
    scratch.holds_the_weights = is_whole;
  }
  return {.codes = memory,
          .word_stride = layout.word_stride,
          .panel_stride = layout.bytes,
          .group_stride = elements.groups == 1 ? 0 : bytes};
}

}  // namespace cubemm::cpu
