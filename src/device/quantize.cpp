#include "cubemm/device/quantize.hpp"

#include <cstring>

#include "cpu/instruction_sets.hpp"
#include "cpu/rows.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/device/limits.hpp"
#include "device/checks.hpp"
#include "device/parallel_rows.hpp"

namespace cubemm {

namespace {

using cpu::RowChunk;

/// Calls `body(group, row, first, count, chunk)` on each part of each row of `x`.
template <class Body>
void for_each_chunk(const cpu::RowKernels& kernels, const Operand& x, const Body& body) {
  for_each_row(x.groups(), x.rows(), x.k(), [&](int64_t group, int64_t row) {
    const Operand matrix = x.group(group);
    RowChunk chunk;
    for (int64_t first = 0; first < x.k(); first += RowChunk::kLength) {
      const int64_t count = std::min<int64_t>(RowChunk::kLength, x.k() - first);
      cpu::read_chunk(kernels, matrix, row, first, count, chunk);
      body(group, row, first, count, chunk);
    }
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
