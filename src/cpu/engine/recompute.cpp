#include "cpu/engine/recompute.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <bitset>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/exponents.hpp"
#include "cpu/pack/unpack.hpp"
#include "cpu/rows.hpp"
#include "cubemm/cpu/isa.hpp"

namespace cubemm::cpu {

namespace {

std::atomic<int64_t> recomputed_count = 0;

/// K is taken in runs of this length, so that a panel's worth of float64 weights stays in L2.
constexpr int64_t kRun = 16 * kScaleBlock;
using Run = std::array<double, kRun>;
using ColumnSet = std::bitset<kPanelWidth>;

/// The values of a chunk that holds one run, and the zeros that pad it.
void widen_to_doubles(const RowRoutines& routines, RowChunk& chunk, Run& run) {
  routines.widen(chunk, /*applies_scales=*/false);
  for (int block = 0; block < chunk.blocks(); ++block) {
    const double scale = is_float(chunk.type) ? 1 : chunk.scales[block];
    for (int k = block * kScaleBlock; k < (block + 1) * kScaleBlock; ++k)
      run[k] = chunk.values[k] * scale;
  }
}

void read_weights(const RowRoutines& routines, const Operand& row, Window window, RowChunk& chunk) {
  if (!row.packed) return routines.read(row, {0, window.first, 1, window.length}, chunk);
  uint8_t bytes[kRun * sizeof(float)];
  uint8_t scale_codes[kRun / kScaleBlock];
  const View elements = view(bytes, row.type(), 1, 1, window.length);
  const View scales = view(scale_codes, DType::kE8M0, 1, 1, block_count(window.length));
  unpack_rows(routines, row, window.first, elements, scales);
  routines.read({elements, scales}, {0, 0, 1, window.length}, chunk);
}

double dot(const Run& a, const Run& b, int64_t blocks) {
  constexpr int kChains = 8;  // independent sums, which the compiler can put in vectors
  std::array<double, kChains> sums{};
  for (int64_t k = 0; k < blocks * kScaleBlock; k += kChains) {
    for (int i = 0; i < kChains; ++i) sums[i] += a[k + i] * b[k + i];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// One row's outputs to recompute, among 64 columns.
struct WrongSums {
  int64_t row;
  ColumnSet columns;
  std::array<double, kPanelWidth> values{};
};

void compute_in_float64(const KernelChoice& choice, const Operand& a, const Operand& weights,
                        std::span<WrongSums> rows) {
  ColumnSet needed;
  for (const WrongSums& row : rows) needed |= row.columns;
  std::vector<Run> columns(needed.count());
  RowChunk chunk;
  Run activations;
  for (int64_t first = 0; first < a.k(); first += kRun) {
    const Window window{first, std::min(kRun, a.k() - first)};
    for (int col = 0, slot = 0; col < kPanelWidth; ++col) {
      if (!needed[col]) continue;
      read_weights(*choice.routines, weights.slice_rows(col, 1), window, chunk);
      widen_to_doubles(*choice.routines, chunk, columns[slot++]);
    }
    for (WrongSums& row : rows) {
      read_activations(*choice.routines, choice.formats, a, {row.row, first, 1, window.length},
                       chunk);
      widen_to_doubles(*choice.routines, chunk, activations);
      for (int col = 0, slot = 0; col < kPanelWidth; slot += needed[col++] ? 1 : 0) {
        if (row.columns[col]) row.values[col] += dot(activations, columns[slot], chunk.blocks());
      }
    }
  }
}

/// Sums that are stored as Bits: a float32, or its upper half, which is a bfloat16.
template <class Bits>
struct SumRow {
  static constexpr int kShift = 32 - 8 * sizeof(Bits);

  float operator[](int64_t col) const {
    Bits bits = 0;
    std::memcpy(&bits, data + col * sizeof bits, sizeof bits);
    return std::bit_cast<float>(uint32_t{bits} << kShift);
  }
  /// For values that Bits holds exactly.
  void set(int64_t col, float value) const {
    const auto bits = static_cast<Bits>(std::bit_cast<uint32_t>(value) >> kShift);
    std::memcpy(data + col * sizeof bits, &bits, sizeof bits);
  }

  uint8_t* data;
};

template <class Body>
void with_row(const View& sums, int64_t row, const Body& body) {
  uint8_t* data = sums.data + row * sums.row_stride;
  sums.type == DType::kFloat32 ? body(SumRow<uint32_t>{data}) : body(SumRow<uint16_t>{data});
}

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

int bound_of(const KernelChoice& choice, const uint8_t* column_scales, int64_t count) {
  if (!has_scales(choice.formats.weights)) return 0;
  uint8_t largest = 0;
  for (const uint8_t code : std::span(column_scales, count)) largest = std::max(largest, code);
  return bound_of_scale(choice.formats.weights, largest);
}

/// Applies the rules of exponents.hpp to up to 64 columns.
class PanelRepair {
 public:
  PanelRepair(const KernelChoice& choice, const KernelSums& job, int64_t first)
      : choice_(choice),
        job_(job),
        first_(first),
        sums_(job.sums.slice(0, first, job.sums.rows,
                             std::min<int64_t>(kPanelWidth, job.sums.cols - first))) {
    for (int col = 0; col < sums_.cols; ++col) {
      bounds_[col] = bound_of(choice, job.column_scales + first + col, 1);
      if (bounds_[col] == kNanBound) {
        nan_columns_[nan_count_++] = col;
        least_sums_[col] = -1;
        continue;
      }
      bound_ = std::max(bound_, bounds_[col]);
      // Halfway to the next bfloat16, so that a sum is judged alike before and after rounding.
      const int least = least_lowered_sum(job.a.k(), bounds_[col]);
      least_sums_[col] = std::bit_cast<float>((least + kScaleBias) << 23 | 0x8000);
    }
  }

  void run() {
    std::vector<WrongSums> wrong;
    for (int64_t row = 0; row < sums_.rows; ++row) {
      const int bound = job_.row_bounds[row];
      if (bound == kNanBound) continue;
      with_row(sums_, row, [&](auto sums) {
        const bool is_lowered = choice_.lowers(bound);
        ColumnSet columns = out_of_range(row, sums, bound - (is_lowered ? kLowering : 0));
        if (is_lowered) columns |= raise(sums);
        if (columns.any()) wrong.push_back({row, columns});
        for (int i = 0; i < nan_count_; ++i) sums.set(nan_columns_[i], kNan);
      });
    }
    if (wrong.empty()) return;
    compute_in_float64(choice_, job_.a, job_.weights.slice_rows(first_, sums_.cols), wrong);
    for (const WrongSums& row : wrong) store(row);
  }

 private:
  /// The sums that wrapped or overflowed.
  ColumnSet out_of_range(int64_t row, auto sums, int row_bound) const {
    const int added_bound = choice_.weights().adds_scale_exponents ? row_bound : 0;
    const bool may_have_any =
        may_wrap(added_bound + bound_, lift_) ||
        ((!has_scales(choice_.formats.weights) || may_overflow(row_bound + bound_, lift_)) &&
         !choice_.routines->is_finite(sums_.slice_rows(row, 1)));
    ColumnSet found;
    for (int col = 0; may_have_any && col < sums_.cols; ++col) {
      found[col] = bounds_[col] != kNanBound &&
                   (may_wrap(added_bound + bounds_[col], lift_) || !std::isfinite(sums[col]));
    }
    return found;
  }

  /// Raises a lowered row's sums, and returns those that were too small to trust.
  ColumnSet raise(auto sums) const {
    const int64_t count = sums_.cols;
    const auto is_too_small = [&](int64_t col) { return std::abs(sums[col]) <= least_sums_[col]; };
    int too_small = 0;  // counted first, since that loop is vectorised
    for (int64_t col = 0; col < count; ++col) too_small += is_too_small(col) ? 1 : 0;
    ColumnSet found;
    for (int64_t col = 0; too_small != 0 && col < count; ++col) found[col] = is_too_small(col);
    for (int64_t col = 0; col < count; ++col) {
      sums.set(col, sums[col] * static_cast<float>(uint64_t{1} << kLowering));
    }
    return found;
  }

  void store(const WrongSums& row) const {
    recomputed_count += static_cast<int64_t>(row.columns.count());
    for (int col = 0; col < sums_.cols; ++col) {
      if (!row.columns[col]) continue;
      float padded[kLineColumns]{static_cast<float>(row.values[col])};
      choice_.routines->store({sums_.slice(row.row, col, 1, 1), {padded, kLineColumns}});
    }
  }

  const KernelChoice& choice_;
  const KernelSums& job_;
  int lift_ = choice_.lift();
  int64_t first_;
  View sums_;
  std::array<int, kPanelWidth> bounds_{};
  int bound_ = 0;                                // of the columns that are not NaN
  std::array<float, kPanelWidth> least_sums_{};  // of a lowered row
  std::array<int, kPanelWidth> nan_columns_{};
  int nan_count_ = 0;
};

}  // namespace

void repair(const KernelChoice& choice, const KernelSums& job) {
  const View& sums = job.sums;
  int row_bound = 0;
  for (const int16_t bound : job.row_bounds) row_bound = std::max<int>(row_bound, bound);
  const bool has_nan_rows = row_bound == kNanBound;
  if (has_nan_rows) {
    row_bound = 0;
    for (const int bound : job.row_bounds)
      row_bound = std::max(row_bound, bound == kNanBound ? 0 : bound);
  }
  const auto may_be_wrong = [&](int64_t first, int64_t count) {
    // Dense weights have no bound, but they meet only float arithmetic, so any overflow shows.
    if (!has_scales(choice.formats.weights))
      return !choice.routines->is_finite(sums.slice(0, first, sums.rows, count));
    const int column_bound = bound_of(choice, job.column_scales + first, count);
    return choice.lowers(row_bound) || may_overflow(row_bound + column_bound, choice.lift());
  };
  if (may_be_wrong(0, sums.cols)) [[unlikely]] {
    for (int64_t first = 0; first < sums.cols; first += kPanelWidth) {
      if (may_be_wrong(first, std::min<int64_t>(kPanelWidth, sums.cols - first)))
        PanelRepair(choice, job, first).run();
    }
  }
  for (int64_t row = 0; has_nan_rows && row < sums.rows; ++row) {
    if (job.row_bounds[row] != kNanBound) continue;
    with_row(sums, row, [count = sums.cols](auto values) {
      for (int64_t col = 0; col < count; ++col) values.set(col, kNan);
    });
  }
}

int64_t recomputed_outputs() { return recomputed_count; }

}  // namespace cubemm::cpu
