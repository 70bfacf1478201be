#include "cpu/rows.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

namespace cubemm::cpu {

namespace {

/// Built from bits, since converting would depend on the flush-to-zero mode at load time.
constexpr auto kScaleValues = [] {
  std::array<float, 256> values{};
  for (uint32_t code = 1; code < kNanScale; ++code) values[code] = std::bit_cast<float>(code << 23);
  values.front() = std::bit_cast<float>(uint32_t{1} << 22);
  values.back() = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

}  // namespace

void read_chunk(const RowKernels& kernels, const Operand& source, int64_t row, int64_t first,
                int64_t count, RowChunk& chunk) {
  const ConstView& elements = source.elements;
  row = source.stored_row(row);
  const int64_t unit = elements.unit_bytes();
  chunk.blocks = static_cast<int>(block_count(count));
  const int in_place = elements.col_stride == unit ? static_cast<int>(count / kMxBlock) : 0;
  kernels.load(elements.type, elements.at(row, first), in_place, chunk.values);

  if (const int64_t done = int64_t{in_place} * kMxBlock; done < count) {
    const int64_t padded = int64_t{chunk.blocks} * kMxBlock;
    const int64_t bytes = storage_bytes(elements.type, count - done);
    uint8_t gathered[sizeof chunk.values];
    const uint8_t* rest = elements.at(row, first + done);
    if (elements.col_stride == unit) {
      std::memcpy(gathered, rest, bytes);
    } else {
      const View units =
          view(gathered, unit == 1 ? DType::kInt8 : elements.type, 1, 1, bytes / unit);
      kernels.copy({rest, units.type, 1, 1, units.cols, 0, 0, elements.col_stride}, units);
    }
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

const float* read_bias(const RowKernels& kernels, const ConstView& bias, Buffer& memory) {
  const int64_t padded = round_up(bias.cols, kMxBlock);
  auto* values = reinterpret_cast<float*>(memory.reserve(padded * int64_t{sizeof(float)}));
  if (bit_width(bias.type) == 32) {
    kernels.copy(bias, view(values, bias.type, 1, 1, bias.cols));
    return values;
  }
  RowChunk chunk;
  for (int64_t first = 0; first < bias.cols; first += RowChunk::kLength) {
    const int64_t count = std::min<int64_t>(RowChunk::kLength, bias.cols - first);
    read_chunk(kernels, bias, 0, first, count, chunk);
    std::copy_n(chunk.values, count, values + first);
  }
  return values;
}

void write_totals(const RowKernels& kernels, const StoreJob& job) {
  const View& out = job.out;
  if (out.col_stride == out.unit_bytes() || out.cols == 1) return kernels.store(job);

  constexpr int64_t kSide = 64;
  if (out.groups > 1 && (out.cols > kSide || out.groups * out.rows > kSide)) {
    const int64_t together = out.cols > kSide ? 1 : std::max<int64_t>(kSide / out.rows, 1);
    StoreJob part = job;
    for (int64_t group = 0; group < out.groups; group += together) {
      part.out.data = out.data + group * out.group_stride;
      part.out.groups = std::min(together, out.groups - group);
      part.totals.data = job.totals.data + group * out.rows * job.totals.stride;
      write_totals(kernels, part);
    }
    return;
  }
  alignas(kCacheLine) float rounded[kSide * kSide];
  for (int64_t col = 0; col < out.cols; col += kSide) {
    for (int64_t row = 0; row < out.rows; row += kSide) {
      const View part =
          out.slice(row, col, std::min(kSide, out.rows - row), std::min(kSide, out.cols - col));
      StoreJob piece = job;
      piece.out = view(rounded, out.type, part.groups, part.rows, part.cols);
      for (Totals* totals : {&piece.totals, &piece.up}) {
        const int64_t first = col * job.gate.rows_per_output();
        if (totals->data != nullptr) totals->data += row * job.terms * totals->stride + first;
        if (totals->bias != nullptr) totals->bias += first;
      }
      if (job.epilogue.beta != 0) kernels.copy(part, piece.out);
      kernels.store(piece);
      kernels.copy(piece.out, part);
    }
  }
}

Lookahead rows_of(const ConstView& matrix) {
  if (matrix.col_stride != matrix.unit_bytes()) return {};
  return {matrix.data, storage_bytes(matrix.type, matrix.cols), matrix.rows, matrix.row_stride};
}

Lookahead memory_of(const ConstView& matrix) {
  const bool lies_across = matrix.col_stride != matrix.unit_bytes() && bit_width(matrix.type) > 4;
  const Lookahead rows = rows_of(lies_across ? matrix.transposed() : matrix);
  if (rows.row_stride < 0 || rows.row_stride > rows.row_bytes + kCacheLine) return rows;
  return {rows.data, (rows.rows - 1) * rows.row_stride + rows.row_bytes};
}

}  // namespace cubemm::cpu
