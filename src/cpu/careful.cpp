#include "cpu/careful.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/rows.hpp"

namespace cubemm::cpu {

namespace {

using PanelRow = std::array<double, kPanelWidth>;

/// Reads single weights, packed or not.
class WeightReader {
 public:
  explicit WeightReader(const Operand& weights)
      : weights_(weights), layout_(weights.type(), block_count(weights.k())) {
    for (size_t code = 0; code < elements_.size(); ++code) {
      elements_[code] = element_value(weights.type(), static_cast<uint8_t>(code));
    }
  }

  /// Fills values[k][column] for `count` k from `first`, which is a multiple of 32.
  void read(int64_t first, int64_t count, std::span<PanelRow> values) const {
    const int bits = bit_width(weights_.type());
    for (int64_t col = 0; col < weights_.rows(); ++col) {
      double scale = 0;
      for (int64_t k = first; k < first + count; ++k) {
        if (k % kMxBlock == 0) scale = scale_value(scale_at(col, k / kMxBlock));
        const int code = byte_at(col, k * bits / 8) >> (k * bits % 8) & ((1 << bits) - 1);
        values[k - first][col] = elements_[code] * scale;
      }
    }
  }

 private:
  const uint8_t* strip_of(int64_t col) const {
    return weights_.elements.data + col / kStripWidth * layout_.bytes;
  }
  uint8_t byte_at(int64_t col, int64_t byte) const {
    if (!weights_.packed) return weights_.elements.at(col, 0)[byte * weights_.elements.col_stride];
    return strip_of(col)[byte / 4 * kCacheLine + col % kStripWidth * 4 + byte % 4];
  }
  uint8_t scale_at(int64_t col, int64_t block) const {
    if (!weights_.packed) return *weights_.scales.at(col, block);
    return strip_of(col)[layout_.scales + block * kStripWidth + col % kStripWidth];
  }

  const Operand& weights_;
  StripLayout layout_;
  std::array<double, 256> elements_{};
};

std::vector<PanelRow> multiply_in_float64(const Route& route, const Product& tile,
                                          std::span<const int64_t> rows) {
  constexpr int64_t kRun = 2 * kMxBlock;  // keeps the decoded weights in L1
  const WeightReader reader(tile.b);
  std::vector<PanelRow> weights(kRun);
  std::vector<PanelRow> sums(rows.size());
  RowChunk chunk;
  for (int64_t first = 0; first < tile.k(); first += kRun) {
    const int64_t count = std::min(kRun, tile.k() - first);
    reader.read(first, count, weights);
    for (size_t i = 0; i < rows.size(); ++i) {
      read_activations(*route.rows, route.pairing, tile.a, rows[i], first, count, chunk);
      PanelRow sum = sums[i];
      for (int64_t k = 0; k < count; ++k) {
        const double x = double{chunk.values[k]} * (chunk.scaled ? chunk.scales[k / kMxBlock] : 1);
        for (int col = 0; col < kPanelWidth; ++col) sum[col] += x * weights[k][col];
      }
      sums[i] = sum;
    }
  }
  return sums;
}

}  // namespace

void redo_carefully(const Route& route, const Product& tile, std::span<const ExponentRange> rows,
                    ExponentRange weights, float* totals) {
  const int64_t row_length = int64_t{route.pairing.terms} * kPanelWidth;
  std::vector<int64_t> redone;
  for (int64_t row = 0; row < tile.m(); ++row) {
    if (rows[row].high == ExponentRange::kNan) {
      std::fill_n(totals + row * row_length, row_length, std::numeric_limits<float>::quiet_NaN());
    } else if (needs_care(rows[row], weights)) {
      redone.push_back(row);
    }
  }
  if (redone.empty()) return;

  const std::vector<PanelRow> sums = multiply_in_float64(route, tile, redone);
  for (size_t i = 0; i < redone.size(); ++i) {
    float* row_totals = totals + redone[i] * row_length;
    std::fill_n(row_totals, row_length, 0.0F);
    std::ranges::transform(sums[i], row_totals, [](double sum) { return static_cast<float>(sum); });
  }
}

}  // namespace cubemm::cpu
