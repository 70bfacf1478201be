#include "cpu/rows.hpp"

namespace cubemm::cpu {

void read_activations(const RowRoutines& routines, const OperandFormats& formats,
                      const Operand& source, Region region, RowChunk& chunk) {
  routines.read(source, region, chunk);
  if (!formats.rounding) return;
  routines.quantize(*formats.rounding, ScaleRounding::kFloor, chunk, chunk.codes,
                    chunk.scale_codes);
  chunk.type = *formats.rounding;
}

void read_floats(const RowRoutines& routines, const ConstView& matrix, float* values) {
  if (bit_width(matrix.type) == 32) {
    return routines.copy(matrix, view(values, matrix.type, 1, matrix.rows, matrix.cols));
  }
  RowChunk chunk;
  for_each_chunk({0, 0, matrix.rows, matrix.cols}, [&](Region part) {
    routines.read(matrix, part, chunk);
    routines.widen(chunk, /*applies_scales=*/false);
    routines.copy(
        view(chunk.values, part.rows, int64_t{chunk.row_blocks} * kScaleBlock),
        view(values, matrix.rows, matrix.cols).slice(part.row, part.col, part.rows, part.cols));
  });
}

void write_totals(const RowRoutines& routines, const StoreJob& job) {
  const View& out = job.out;
  if (out.col_stride == out.unit_bytes() || out.cols == 1) return routines.store(job);

  if (job.out_rows != nullptr) {
    StoreJob one = job;
    one.out_rows = nullptr;
    for (int64_t row = 0; row < out.rows; ++row, one.totals.data += job.totals.stride) {
      one.out = out.slice_rows(job.out_rows[row], 1);
      write_totals(routines, one);
    }
    return;
  }
  // Other strides go through a square that stays in L1.
  constexpr int64_t kSide = 64;
  if (out.groups > 1 && (out.cols > kSide || out.groups * out.rows > kSide)) {
    const int64_t together = out.cols > kSide ? 1 : std::max<int64_t>(kSide / out.rows, 1);
    StoreJob part = job;
    for (int64_t group = 0; group < out.groups; group += together) {
      part.out.data = out.data + group * out.group_stride;
      part.out.groups = std::min(together, out.groups - group);
      part.totals.data = job.totals.data + group * out.rows * job.totals.stride;
      write_totals(routines, part);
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
      if (job.epilogue.beta != 0) routines.copy(part, piece.out);
      routines.store(piece);
      routines.copy(piece.out, part);
    }
  }
}

PrefetchRange rows_of(const ConstView& matrix) {
  if (matrix.col_stride != matrix.unit_bytes()) return {};
  return {matrix.data, storage_bytes(matrix.type, matrix.cols), matrix.rows, matrix.row_stride};
}

PrefetchRange memory_of(const ConstView& matrix) {
  const bool by_columns = matrix.col_stride != matrix.unit_bytes() && bit_width(matrix.type) > 4 &&
                          !is_gguf(matrix.type);
  const PrefetchRange rows = rows_of(by_columns ? matrix.transposed() : matrix);
  if (rows.row_stride < 0 || rows.row_stride > rows.row_bytes + kCacheLine) return rows;
  return {rows.data, (rows.rows - 1) * rows.row_stride + rows.row_bytes};
}

PrefetchRange memory_of_stack(const ConstView& stack) {
  const PrefetchRange first = memory_of(stack);
  if (first.rows != 1 || first.row_bytes != stack.group_stride) return {};
  return {first.data, stack.groups * first.row_bytes};
}

}  // namespace cubemm::cpu
