#include "cpu/recompute.hpp"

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
#include "cpu/rows.hpp"
#include "cpu/unpack.hpp"
#include "cubemm/cpu/isa.hpp"
#include "cubemm/tile/engine.hpp"

namespace cubemm::cpu {

namespace {

std::atomic<int64_t> recomputed_count = 0;

/// K is taken in runs of this length, so that a panel's worth of float64 weights stays in L2.
constexpr int64_t kRun = 16 * kMxBlock;
using Run = std::array<double, kRun>;
using ColumnSet = std::bitset<kPanelWidth>;

/// The values of a chunk that holds one run, and the zeros that pad it.
void widen_to_doubles(const RowKernels& kernels, RowChunk& chunk, Run& run) {
  kernels.widen(chunk, /*applies_scales=*/false);
  for (int block = 0; block < chunk.blocks(); ++block) {
    const double scale = is_float(chunk.type) ? 1 : chunk.scales[block];
    for (int k = block * kMxBlock; k < (block + 1) * kMxBlock; ++k)
      run[k] = chunk.values[k] * scale;
  }
}

void read_weights(const RowKernels& kernels, const Operand& row, Window window, RowChunk& chunk) {
  if (!row.packed) return kernels.read(row, {0, window.first, 1, window.length}, chunk);
  uint8_t bytes[kRun * sizeof(float)];
  uint8_t scale_codes[kRun / kMxBlock];
  const View elements = view(bytes, row.type(), 1, 1, window.length);
  const View scales = view(scale_codes, DType::kE8M0, 1, 1, block_count(window.length));
  unpack_rows(kernels, row, window.first, elements, scales);
  kernels.read({elements, scales}, {0, 0, 1, window.length}, chunk);
}

double dot(const Run& a, const Run& b, int64_t blocks) {
  constexpr int kChains = 8;  // independent sums, which the compiler can put in vectors
  std::array<double, kChains> sums{};
  for (int64_t k = 0; k < blocks * kMxBlock; k += kChains) {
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

void compute_in_float64(const Route& route, const Operand& a, const Operand& weights,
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
      read_weights(*route.rows, weights.slice_rows(col, 1), window, chunk);
      widen_to_doubles(*route.rows, chunk, columns[slot++]);
    }
    for (WrongSums& row : rows) {
      read_activations(*route.rows, route.pairing, a, {row.row, first, 1, window.length}, chunk);
      widen_to_doubles(*route.rows, chunk, activations);
      for (int col = 0, slot = 0; col < kPanelWidth; slot += needed[col++] ? 1 : 0) {
        if (row.columns[col]) row.values[col] += dot(activations, columns[slot], chunk.blocks());
      }
    }
  }
}

// A bfloat16 is the upper half of a float32.
float sum_at(const View& sums, int64_t row, int64_t col) {
  const uint8_t* from = sums.data + row * sums.row_stride + col * sums.col_stride;
  uint32_t bits = 0;
  uint16_t half = 0;
  sums.type == DType::kFloat32 ? std::memcpy(&bits, from, 4) : std::memcpy(&half, from, 2);
  return std::bit_cast<float>(bits | uint32_t{half} << 16);
}

/// For values that the sums' type holds exactly.
void set_sum(const View& sums, int64_t row, int64_t col, float value) {
  uint8_t* to = sums.data + row * sums.row_stride + col * sums.col_stride;
  const auto half = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
  sums.type == DType::kFloat32 ? std::memcpy(to, &value, 4) : std::memcpy(to, &half, 2);
}

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

int peak_of(const Route& route, std::span<const uint8_t> column_scales) {
  if (!is_mx(route.pairing.weights)) return 0;
  uint8_t largest = 0;
  for (const uint8_t code : column_scales) largest = std::max(largest, code);
  return peak_of_scale(route.pairing.weights, largest);
}

/// Applies the rules of exponents.hpp to up to 64 columns.
class PanelRepair {
 public:
  PanelRepair(const Route& route, const KernelSums& job, int64_t first)
      : route_(route),
        job_(job),
        first_(first),
        sums_(job.sums.slice(0, first, job.sums.rows,
                             std::min<int64_t>(kPanelWidth, job.sums.cols - first))) {
    for (int col = 0; col < sums_.cols; ++col) {
      peaks_[col] = peak_of(route, job.column_scales.subspan(first + col, 1));
      if (peaks_[col] == kNanPeak) {
        nan_columns_[nan_count_++] = col;
      } else {
        peak_ = std::max(peak_, peaks_[col]);
      }
    }
  }

  void run() {
    std::vector<WrongSums> wrong;
    for (int64_t row = 0; row < sums_.rows; ++row) {
      if (job_.row_peaks[row] == kNanPeak) continue;
      if (const ColumnSet columns = wrong_in(row); columns.any()) wrong.push_back({row, columns});
      for (int i = 0; i < nan_count_; ++i) set_sum(sums_, row, nan_columns_[i], kNan);
    }
    if (wrong.empty()) return;
    compute_in_float64(route_, job_.a, job_.weights.slice_rows(first_, sums_.cols), wrong);
    for (const WrongSums& row : wrong) store(row);
  }

 private:
  /// Also raises the sums of a lowered row.
  ColumnSet wrong_in(int64_t row) const {
    const bool is_lowered = route_.lowers(job_.row_peaks[row]);
    const int row_peak = job_.row_peaks[row] - (is_lowered ? kLowering : 0);
    const int added_peak = route_.family->adds_scale_exponents ? row_peak : 0;
    const bool may_be_wrong =
        may_wrap(added_peak + peak_, lift_) ||
        ((!is_mx(route_.pairing.weights) || may_overflow(row_peak + peak_, lift_)) &&
         !route_.rows->is_finite(sums_.slice_rows(row, 1)));
    ColumnSet wrong;
    for (int col = 0; may_be_wrong && col < sums_.cols; ++col) {
      wrong[col] = peaks_[col] != kNanPeak && (may_wrap(added_peak + peaks_[col], lift_) ||
                                               !std::isfinite(sum_at(sums_, row, col)));
    }
    if (!is_lowered) return wrong;
    const float enough = std::ldexp(1.0F, least_lowered_sum(job_.a.k(), peak_));
    for (int col = 0; col < sums_.cols; ++col) {
      const float sum = sum_at(sums_, row, col);
      set_sum(sums_, row, col, sum * static_cast<float>(uint64_t{1} << kLowering));
      if (std::abs(sum) > enough || peaks_[col] == kNanPeak) continue;
      if (std::abs(sum) <= std::ldexp(1.0F, least_lowered_sum(job_.a.k(), peaks_[col])))
        wrong[col] = true;
    }
    return wrong;
  }

  void store(const WrongSums& row) const {
    recomputed_count += static_cast<int64_t>(row.columns.count());
    for (int col = 0; col < sums_.cols; ++col) {
      if (!row.columns[col]) continue;
      float padded[kStripWidth]{static_cast<float>(row.values[col])};
      route_.rows->store({sums_.slice(row.row, col, 1, 1), {padded, kStripWidth}});
    }
  }

  const Route& route_;
  const KernelSums& job_;
  int lift_ = route_.lift();
  int64_t first_;
  View sums_;
  std::array<int, kPanelWidth> peaks_{};
  int peak_ = 0;  // of the columns that are not NaN
  std::array<int, kPanelWidth> nan_columns_{};
  int nan_count_ = 0;
};

}  // namespace

void repair(const Route& route, const KernelSums& job) {
  const View& sums = job.sums;
  int row_peak = 0;
  for (const int16_t peak : job.row_peaks) row_peak = std::max<int>(row_peak, peak);
  const bool has_nan_rows = row_peak == kNanPeak;
  if (has_nan_rows) {
    row_peak = 0;
    for (const int peak : job.row_peaks) row_peak = std::max(row_peak, peak == kNanPeak ? 0 : peak);
  }
  const auto may_be_wrong = [&](int64_t first, int64_t count) {
    // Nothing bounds dense weights, but with them nothing wraps.
    if (!is_mx(route.pairing.weights))
      return !route.rows->is_finite(sums.slice(0, first, sums.rows, count));
    const int column_peak = peak_of(route, job.column_scales.subspan(first, count));
    return route.lowers(row_peak) || may_overflow(row_peak + column_peak, route.lift());
  };
  if (may_be_wrong(0, sums.cols)) [[unlikely]] {
    for (int64_t first = 0; first < sums.cols; first += kPanelWidth) {
      if (may_be_wrong(first, std::min<int64_t>(kPanelWidth, sums.cols - first)))
        PanelRepair(route, job, first).run();
    }
  }
  for (int64_t row = 0; has_nan_rows && row < sums.rows; ++row) {
    for (int64_t col = 0; job.row_peaks[row] == kNanPeak && col < sums.cols; ++col)
      set_sum(sums, row, col, kNan);
  }
}

int64_t recomputed_outputs() { return recomputed_count; }

}  // namespace cubemm::cpu
