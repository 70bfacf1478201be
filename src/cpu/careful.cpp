#include "cpu/careful.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/rows.hpp"
#include "cpu/staged_rows.hpp"
#include "cpu/unpack.hpp"

namespace cubemm::cpu {

namespace {

using PanelRow = std::array<double, kPanelWidth>;
constexpr int64_t kRun = 2 * kMxBlock;  // keeps the weights in L1

double scale_of(const RowChunk& chunk, int64_t k) {
  return is_float(chunk.type) ? 1 : chunk.scales[k / kMxBlock];
}

/// Tiles keep only the range of all their rows together.
ExponentRange range_of_row(const Route& route, const Operand& a, int64_t row) {
  float any_block[kMxBlock];
  return lay_out_scaled(route, a.slice_rows(row, 1), {0, a.k()},
                        {reinterpret_cast<uint8_t*>(any_block)});
}

/// The range that packing gives one block of MX weights, whatever else shares its panel.
ExponentRange range_of_block(DType format, std::span<const float> elements, int scale) {
  const bool is_zero = std::ranges::all_of(elements, [](float x) { return x == 0; });
  if (is_zero && !is_usual_scale(scale) && scale != kNanScale) scale = kScaleBias;
  return range_of_weights(format, scale, scale,
                          !std::ranges::all_of(elements, [](float x) { return std::isfinite(x); }));
}

/// Up to 64 rows of weights against the chosen rows of A.
class CarefulPanel {
 public:
  CarefulPanel(const Route& route, const Operand& a, const Operand& weights,
               std::span<const int64_t> rows)
      : sums(rows.size()) {
    ranges.fill(is_mx(weights.type()) ? ExponentRange{} : kDenseWeights);
    RowChunk chunk;
    for (int64_t first = 0; first < a.k(); first += kRun) {
      const int64_t count = std::min(kRun, a.k() - first);
      read_weights(*route.rows, weights, first, count);
      for (size_t i = 0; i < rows.size(); ++i) {
        read_activations(*route.rows, route.pairing, a, {rows[i], first, 1, count}, chunk);
        route.rows->widen(chunk, /*applies_scales=*/false);
        PanelRow sum = sums[i];
        for (int64_t k = 0; k < count; ++k) {
          const double x = chunk.values[k] * scale_of(chunk, k);
          for (int col = 0; col < kPanelWidth; ++col) sum[col] += x * weights_[k][col];
        }
        sums[i] = sum;
      }
    }
  }

  std::vector<PanelRow> sums;
  std::array<ExponentRange, kPanelWidth> ranges;

 private:
  void read_weights(const RowKernels& kernels, const Operand& weights, int64_t first,
                    int64_t count) {
    const DType type = weights.type();
    uint8_t bytes[kPanelWidth * kRun * sizeof(float)];
    uint8_t scale_codes[kPanelWidth * kRun / kMxBlock];
    const View elements = view(bytes, type, 1, weights.rows(), count);
    const View scales = view(scale_codes, DType::kE8M0, 1, weights.rows(), block_count(count));
    if (weights.packed) unpack_rows(kernels, weights, first, elements, scales);
    const Operand source = weights.packed ? Operand(elements, scales) : weights;
    const int64_t start = weights.packed ? 0 : first;

    RowChunk chunk;
    for (int64_t col = 0; col < weights.rows(); ++col) {
      kernels.read(source, {col, start, 1, count}, chunk);
      kernels.widen(chunk, /*applies_scales=*/false);
      for (int64_t k = 0; k < count; ++k) weights_[k][col] = chunk.values[k] * scale_of(chunk, k);
      for (int64_t k = 0; is_mx(type) && k < count; k += kMxBlock) {
        ranges[col].include(range_of_block(type, {chunk.values + k, kMxBlock},
                                           *source.scales.at(col, (start + k) / kMxBlock)));
      }
    }
  }

  std::vector<PanelRow> weights_ = std::vector<PanelRow>(kRun);
};

}  // namespace

void redo_carefully(const Route& route, const Operand& a, const Operand& weights,
                    ExponentRange bound, const Totals& totals) {
  const auto replace = [&](int64_t row, int64_t col, float total) {
    totals.data[row * totals.stride + col] = total;
  };
  std::vector<int64_t> suspects;
  std::vector<ExponentRange> rows(a.rows());
  for (int64_t row = 0; row < a.rows(); ++row) {
    rows[row] = range_of_row(route, a, row);
    if (rows[row].high == ExponentRange::kNan) {
      for (int64_t col = 0; col < weights.rows(); ++col) {
        replace(row, col, std::numeric_limits<float>::quiet_NaN());
      }
    } else if (needs_care(rows[row], bound)) {
      suspects.push_back(row);
    }
  }

  for (int64_t first = 0; !suspects.empty() && first < weights.rows(); first += kPanelWidth) {
    const int64_t columns = std::min<int64_t>(kPanelWidth, weights.rows() - first);
    const CarefulPanel panel(route, a, weights.slice_rows(first, columns), suspects);
    for (size_t i = 0; i < suspects.size(); ++i) {
      for (int64_t col = 0; col < columns; ++col) {
        if (!needs_care(rows[suspects[i]], panel.ranges[col])) continue;
        replace(suspects[i], first + col, static_cast<float>(panel.sums[i][col]));
      }
    }
  }
}

}  // namespace cubemm::cpu
