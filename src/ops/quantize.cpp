#include "cubemm/ops/quantize.hpp"

#include "cubemm/core/error.hpp"
#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/convert_rows.hpp"

namespace cubemm {

MxTensor::MxTensor(DType format, int64_t groups, int64_t rows, int64_t k) {
  check_mx("format", format);
  check_size("the tensor", groups, rows, k);
  const int64_t element_bytes = groups * rows * storage_bytes(format, k);
  memory_ = std::make_shared<Buffer>(element_bytes + groups * rows * block_count(k));
  elements_ = view(memory_->data(), format, groups, rows, k);
  scales_ = view(memory_->data() + element_bytes, DType::kE8M0, groups, rows, block_count(k));
}

MxTensor quantize(const ConstView& x, DType format, ScaleRounding rounding,
                  const Context& context) {
  check_float("x", x);
  check_operand("x", x);
  MxTensor result(format, x.groups, x.rows, x.cols);
  quantize(x, result.elements(), result.scales(), rounding, context);
  return result;
}

void quantize(const ConstView& x, const View& elements, const View& scales, ScaleRounding rounding,
              const Context& context) {
  check_float("x", x);
  check_operand("x", x);
  check_mx("elements", elements.type);
  check_shape("elements", elements, x.groups, x.rows, x.cols);
  check_operand("elements", {elements, scales});
  check_contiguous_rows("elements", elements);
  check_contiguous_rows("scales", scales);
  check_apart("elements", extent_of(elements), x);
  check_apart("scales", extent_of(scales), x);
  check_apart("scales", extent_of(scales), elements);
  quantize_rows(x, elements, scales, rounding, cpu::Machine(context));
}

void dequantize(const Operand& x, const View& out, const Context& context) {
  if (!has_scales(x.type())) {
    fail<TypeError>("x is ", name_of(x.type()), "; expected an MX or GGUF format");
  }
  check_unpacked("x", x);
  check_float("out", out);
  check_output("out", out, x.groups(), x.rows(), x.k());
  check_apart("out", extent_of(out), x);
  dequantize_rows(x, out, cpu::Machine(context));
}

}  // namespace cubemm
