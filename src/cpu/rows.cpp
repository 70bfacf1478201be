#include "cpu/rows.hpp"

#include <algorithm>
#include <cstring>

namespace cubemm::cpu {

namespace {

template <size_t kBytes>
void copy_units(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_stride, from + i * from_stride, kBytes);
}

void copy_strided(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                  int64_t unit_bytes, int64_t count) {
  if (from_stride == unit_bytes && to_stride == unit_bytes) {
    std::memcpy(to, from, count * unit_bytes);
    return;
  }
  const auto copy = unit_bytes == 1   ? copy_units<1>
                    : unit_bytes == 2 ? copy_units<2>
                                      : copy_units<4>;
  copy(from, from_stride, to, to_stride, count);
}

const auto kScaleValues = [] {
  std::array<float, 256> values{};
  for (size_t code = 0; code < values.size(); ++code) {
    values[code] = static_cast<float>(scale_value(static_cast<uint8_t>(code)));
  }
  return values;
}();

}  // namespace

void read_chunk(const RowKernels& kernels, const Operand& source, int64_t row, int64_t first,
                int64_t count, RowChunk& chunk) {
  const ConstView& elements = source.elements;
  const int64_t unit = elements.unit_bytes();
  chunk.blocks = static_cast<int>(block_count(count));
  const int in_place = elements.col_stride == unit ? static_cast<int>(count / kMxBlock) : 0;
  kernels.load(elements.type, elements.at(row, first), in_place, chunk.values);

  if (const int64_t done = int64_t{in_place} * kMxBlock; done < count) {
    const int64_t padded = int64_t{chunk.blocks} * kMxBlock;
    const int64_t bytes = storage_bytes(elements.type, count - done);
    uint8_t gathered[sizeof chunk.values];
    copy_strided(elements.at(row, first + done), elements.col_stride, gathered, unit, unit,
                 bytes / unit);
    std::fill(gathered + bytes, gathered + storage_bytes(elements.type, padded - done), 0);
    kernels.load(elements.type, gathered, chunk.blocks - in_place, chunk.values + done);
    if (count < padded) chunk.values[count] = 0;  // the other half of an odd K's last byte
  }

  chunk.scaled = is_mx(elements.type);
  for (int block = 0; chunk.scaled && block < chunk.blocks; ++block) {
    chunk.scales[block] = kScaleValues[*source.scales.at(row, first / kMxBlock + block)];
  }
}

void read_activations(const RowKernels& kernels, const Pairing& pairing, const Operand& source,
                      int64_t row, int64_t first, int64_t count, RowChunk& chunk) {
  read_chunk(kernels, source, row, first, count, chunk);
  if (!pairing.rounding) return;
  if (chunk.scaled) kernels.apply_scales(chunk);
  kernels.round(*pairing.rounding, chunk);
}

void write_totals(const RowKernels& kernels, const float* totals, int terms, const float* bias,
                  const View& out) {
  const int64_t unit = out.unit_bytes();
  if (out.cols == kPanelWidth && out.col_stride == unit) {
    return kernels.store({totals, terms, bias, out.rows, out.type, out.data, out.row_stride});
  }
  alignas(kCacheLine) uint8_t rounded[kPanelWidth * sizeof(float)];
  for (int64_t row = 0; row < out.rows; ++row) {
    kernels.store({totals + row * terms * kPanelWidth, terms, bias, 1, out.type, rounded, 0});
    copy_strided(rounded, unit, out.at(row, 0), out.col_stride, unit, out.cols);
  }
}

void write_row(const RowKernels& kernels, const RowChunk& chunk, const View& out) {
  const int64_t whole = out.cols / kPanelWidth;
  View pieces = out.slice(0, 0, whole, kPanelWidth);
  pieces.row_stride = kPanelWidth * out.col_stride;
  write_totals(kernels, chunk.values, 1, nullptr, pieces);
  if (const int64_t done = whole * kPanelWidth; done < out.cols) {
    write_totals(kernels, chunk.values + done, 1, nullptr, out.slice(0, done, 1, out.cols - done));
  }
}

Lookahead memory_of(const ConstView& matrix) {
  const int64_t row_bytes = storage_bytes(matrix.type, matrix.cols);
  const bool is_dense = matrix.col_stride == matrix.unit_bytes() && matrix.row_stride > 0 &&
                        matrix.row_stride <= 2 * row_bytes;
  return {matrix.data, is_dense ? matrix.rows * matrix.row_stride : 0};
}

}  // namespace cubemm::cpu
