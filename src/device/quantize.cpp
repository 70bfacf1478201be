#include "cubemm/device/quantize.hpp"

#include <cstring>

#include "cpu/instruction_sets.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/limits.hpp"
#include "device/checks.hpp"
#include "device/parallel_rows.hpp"

namespace cubemm {

namespace {

using cpu::RowChunk;

/// Rows of whole blocks that follow each other in every view are one long row. That fills chunks.
template <class... Views>
void join_rows(int64_t k, Views&... views) {
  const auto runs_on = [](const auto& v) {
    return v.col_stride == v.unit_bytes() && v.row_stride == v.units_per_row() * v.col_stride;
  };
  if (k % kMxBlock != 0 || !(runs_on(views) && ...)) return;
  ((views.cols *= views.rows, views.rows = 1), ...);
}

/// Calls `body(group, row, first, count, chunk)` on each part of each row of `x`.
template <class Body>
void for_each_chunk(const cpu::RowKernels& kernels, const Operand& x, const Body& body) {
  constexpr int64_t kPiece = 16 * RowChunk::kLength;  // so that threads can share a long row
  const int64_t pieces = ceil_div(x.k(), kPiece);
  for_each_row(x.groups(), x.rows() * pieces, std::min(x.k(), kPiece),
               [&](int64_t group, int64_t index) {
                 const Operand matrix = x.group(group);
                 const int64_t row = index / pieces;
                 const int64_t start = index % pieces * kPiece;
                 RowChunk chunk;
                 for (int64_t first = start; first < std::min(start + kPiece, x.k());
                      first += RowChunk::kLength) {
                   const int64_t count = std::min<int64_t>(RowChunk::kLength, x.k() - first);
                   cpu::read_chunk(kernels, matrix, row, first, count, chunk);
                   body(group, row, first, count, chunk);
                 }
               });
}

void quantize_checked(ConstView x, View elements, View scales, ScaleRounding rounding) {
  join_rows(x.cols, x, elements, scales);
  const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
  for_each_chunk(kernels, x,
                 [&](int64_t group, int64_t row, int64_t first, int64_t count, RowChunk& chunk) {
                   uint8_t* codes = elements.group(group).at(row, first);
                   uint8_t padded[RowChunk::kLength];
                   const bool is_whole = count % kMxBlock == 0;
                   kernels.quantize(elements.type, rounding, chunk, is_whole ? codes : padded,
                                    scales.group(group).at(row, first / kMxBlock));
                   if (!is_whole) std::memcpy(codes, padded, storage_bytes(elements.type, count));
                 });
}

}  // namespace

MxTensor::MxTensor(DType format, int64_t groups, int64_t rows, int64_t k) {
  check_mx("format", format);
  check_size("the tensor", groups, rows, k);
  const int64_t element_bytes = groups * rows * storage_bytes(format, k);
  memory_ = Buffer(element_bytes + groups * rows * block_count(k));
  elements_ = view(memory_.data(), format, groups, rows, k);
  scales_ = view(memory_.data() + element_bytes, DType::kE8M0, groups, rows, block_count(k));
}

MxTensor quantize(const ConstView& x, DType format, ScaleRounding rounding) {
  check_float("x", x);
  check_operand("x", x);
  MxTensor result(format, x.groups, x.rows, x.cols);
  quantize(x, result.elements(), result.scales(), rounding);
  return result;
}

void quantize(const ConstView& x, const View& elements, const View& scales,
              ScaleRounding rounding) {
  check_float("x", x);
  check_operand("x", x);
  check_mx("elements", elements.type);
  check_shape("elements", elements, x.groups, x.rows, x.cols);
  check_operand("elements", {elements, scales});
  check_contiguous_rows("elements", elements);
  check_contiguous_rows("scales", scales);
  check_apart("elements", elements, x);
  check_apart("scales", scales, x);
  check_apart("scales", scales, elements);
  if (!x.empty()) quantize_checked(x, elements, scales, rounding);
}

void dequantize(const Operand& x, const View& out) {
  check_mx("x", x.type());
  check_unpacked("x", x);
  check_float("out", out);
  check_output("out", out, x.groups(), x.rows(), x.k());
  check_apart("out", out, x.elements);
  check_apart("out", out, x.scales);

  const cpu::RowKernels& kernels = *cpu::instruction_set().rows;
  for_each_chunk(
      kernels, x, [&](int64_t group, int64_t row, int64_t first, int64_t count, RowChunk& chunk) {
        kernels.apply_scales(chunk);
        cpu::write_totals(kernels, {out.group(group).slice(row, first, 1, count), {chunk.values}});
      });
}

}  // namespace cubemm
