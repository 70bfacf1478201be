#include "cpu/weight_walk.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/knob.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm::cpu {

namespace {

constexpr int64_t kKiB = 1024;

/// Cuts `length` into equal multiples of `unit`, a power of two, of about `most`.
int64_t even_share(int64_t length, int64_t most, int64_t unit) {
  if (length <= most) return length;
  return (ceil_div(length, ceil_div(length, std::max(most, unit))) + unit - 1) & -unit;
}

}  // namespace

WeightWalk::WeightWalk(const Route& route, SumOrder order, const Operand& weights, int64_t rows,
                       Window window)
    : route_(route), order_(order), rows_(rows), window_(window) {
  const int bits = bit_width(weights.type());
  const auto k_in = [&](int64_t bytes) { return bytes * 8 / kPanelWidth >> __builtin_ctz(bits); };
  // Scales are transposed 16 blocks at a time, and codes a cache line at a time.
  const int64_t unit = is_mx(weights.type()) && !weights.packed
                           ? 16 * kMxBlock
                           : std::max<int64_t>(route.family->block_length, k_in(4 * kKiB));
  const bool is_reused = rows > route.family->row_unit;
  const int64_t run_bytes = weights.packed
                                ? (is_reused ? KNOB(PRUN2, 100) : KNOB(PRUN1, 100)) * kKiB
                            : is_reused ? KNOB(RUN2, 64) * kKiB
                                        : KNOB(RUN1, 16) * kKiB;
  depth_ = run_ = even_share(window.length, k_in(run_bytes), unit);
  if (order == SumOrder::kInLanes) {
    depth_ = window.length;
    columns_ = std::clamp<int64_t>(
        KNOB(LANES, 32) * kKiB / storage_bytes(weights.type(), depth_) & -4, 4, 1024);
  } else if (lies_across(weights)) {
    columns_ = round_up(weights.rows(), kPanelWidth);
    const int64_t most =
        k_in((is_reused ? KNOB(ACROSS2, 256) : KNOB(ACROSS1, 128)) * kKiB) * kPanelWidth / columns_;
    if (most < run_) {
      depth_ = run_ = even_share(window.length, most,
                                 is_mx(weights.type()) ? unit : route.family->block_length);
    }
  } else if (!weights.packed && storage_bytes(weights.type(), window.length) *
                                        std::min<int64_t>(weights.rows(), kPanelWidth) <=
                                    (is_reused ? KNOB(WHOLE2, 200) : KNOB(WHOLE1, 512)) * kKiB) {
    depth_ = window.length;
  }
}

Lookahead WeightWalk::stretch_at(const Operand& weights, int64_t col, int64_t k) const {
  const int64_t depth = std::min(depth_, weights.k() - k);
  if (depth <= 0) return {};
  if (!weights.packed) {
    return memory_of(
        weights.elements.slice(col, k, std::min(columns_, weights.rows() - col), depth));
  }
  const PackedPanel panel(weights, col);
  const auto offset_of = [&](int64_t at) {
    return at == 0 ? 0
                   : std::min(panel.layout.codes + block_count(at) * panel.layout.block_stride,
                              panel.layout.bytes);
  };
  return {panel.memory + offset_of(k), offset_of(k + depth) - offset_of(k)};
}

ExponentRange WeightWalk::multiply(const Job& job, Buffer& scratch) const {
  const Operand& weights = job.weights;
  const int64_t columns = lead_of(weights) + weights.rows();
  const int64_t end_k = window_.first + window_.length;
  ExponentRange range;
  for (int64_t col = 0; col < columns; col += columns_) {
    for (int64_t k = window_.first; k < end_k; k += depth_) {
      Stretch stretch{col, std::min(columns_, columns - col), k, std::min(k + depth_, end_k), {},
                      {}};
      if (stretch.end_k < end_k) {
        stretch.ahead = stretch_at(weights, col, stretch.end_k);
      } else if (col + columns_ < columns) {
        stretch.ahead = stretch_at(weights, col + columns_, window_.first);
      } else {
        stretch.ahead = job.after;
        stretch.output = job.output;
      }
      if (order_ == SumOrder::kInLanes) {
        route_.family->inner_products[static_cast<size_t>(weights.type())](
            {job.a, weights.elements.slice(col, k, stretch.columns, window_.length), rows_,
             job.totals + col, job.totals_stride, k > 0, stretch.ahead});
      } else {
        range.include(weights.packed ? multiply_packed(job, stretch)
                                     : multiply_unpacked(job, stretch, scratch));
      }
    }
  }
  return range;
}

MultiplyJob WeightWalk::job_for(const Job& job, int64_t col, int64_t columns, Window run) const {
  LaidOut a = job.a;
  a.data += route_.blocks(run.first - window_.first) * a.block_stride;
  return {a,
          {},
          rows_,
          run.length,
          static_cast<int>(columns),
          job.totals + col,
          job.totals_stride,
          run.first > 0,
          {},
          {}};
}

ExponentRange WeightWalk::multiply_packed(const Job& job, const Stretch& stretch) const {
  const DType type = job.weights.type();
  if (stretch.first_k * bit_width(type) % 32 != 0) {
    fail("a K window starts at ", stretch.first_k, "; expected a multiple of 4 for packed weights");
  }
  const PackedPanel panel(job.weights, stretch.col);
  MultiplyJob run = job_for(job, stretch.col, stretch.columns,
                            {stretch.first_k, stretch.end_k - stretch.first_k});
  run.b = panel.layout.at(panel.memory, type, stretch.first_k);
  run.ahead = stretch.ahead;
  run.output = stretch.output;
  ExponentRange range;
  if (is_mx(type)) {
    std::memcpy(&range,
                job.weights.elements.data + panel.matrix.ranges + panel.index * sizeof range,
                sizeof range);
  }
  route_.family->multiply[static_cast<size_t>(type)](run);
  return range;
}

ExponentRange WeightWalk::multiply_unpacked(const Job& job, const Stretch& stretch,
                                            Buffer& scratch) const {
  const Operand& weights = job.weights;
  const DType type = weights.type();
  // float32 that lies across is a panel already. Far-apart rows would evict each other, though.
  const bool may_stay =
      type == DType::kFloat32 && lies_across(weights) &&
      (rows_ <= KNOB(STAYROWS, 6) || std::abs(weights.elements.col_stride) <= KNOB(STAY, 512));
  const double whole = static_cast<double>(stretch.columns * (stretch.end_k - stretch.first_k));
  const double packing_share = 4.0 / static_cast<double>(4 + std::max<int64_t>(rows_, 4));
  int64_t done = 0;
  ExponentRange range;
  for (int64_t col = stretch.col; col < stretch.col + stretch.columns; col += kPanelWidth) {
    const int64_t columns = std::min<int64_t>(kPanelWidth, stretch.col + stretch.columns - col);
    for (int64_t k = stretch.first_k; k < stretch.end_k; k += run_) {
      const int64_t length = std::min(run_, stretch.end_k - k);
      const double first = static_cast<double>(done) / whole;
      const double last = static_cast<double>(done += columns * length) / whole;
      double split = first;
      MultiplyJob run = job_for(job, col, columns, {k, length});
      const ConstView elements = weights.elements.slice(col, k, columns, length);
      if (may_stay && columns % kStripWidth == 0) {
        run.b = {elements.data, elements.col_stride};
      } else {
        split += (last - first) * packing_share;
        const PanelLayout layout(type, columns, length);
        uint8_t* panel = scratch.reserve(layout.bytes + kPanelSlack);
        const ConstView scales =
            is_mx(type) ? weights.scales.slice(col, k / kMxBlock, columns, block_count(length))
                        : ConstView{};
        range.include(
            route_.rows->pack({elements, scales, panel, stretch.ahead.part(first, split)}));
        run.b = layout.at(panel, type, 0);
      }
      run.ahead = stretch.ahead.part(split, last);
      if (last == 1) run.output = stretch.output;
      route_.family->multiply[static_cast<size_t>(type)](run);
    }
  }
  return range;
}

}  // namespace cubemm::cpu
