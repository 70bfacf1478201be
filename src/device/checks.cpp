#include "device/checks.hpp"

#include <string>

#include "cubemm/core/error.hpp"
#include "cubemm/cpu/panel.hpp"
#include "cubemm/device/limits.hpp"
#include "device/overlap.hpp"

namespace cubemm {

namespace {

std::string shape_text(int64_t groups, int64_t rows, int64_t cols) {
  std::ostringstream text;
  text << '[';
  if (groups != 1) text << groups << ", ";
  text << rows << ", " << cols << ']';
  return text.str();
}

void check_view(std::string_view name, const ConstView& view) {
  check_size(name, view.groups, view.rows, view.cols);
  if (view.data == nullptr && !view.empty()) {
    fail(name, " is null; expected memory for ", shape_text(view.groups, view.rows, view.cols));
  }
}

/// A slice of packed weights has to start on a strip, and keep all of K.
void check_packed(std::string_view name, const ConstView& strips) {
  const int64_t strip_bytes = cpu::StripLayout(strips.type, block_count(strips.cols)).bytes;
  if (strips.row_stride * cpu::kStripWidth != strip_bytes || strips.col_stride != 0) {
    fail(name, " is marked packed; expected what pack returns, with all of its K");
  }
}

}  // namespace

void check_size(std::string_view name, int64_t groups, int64_t rows, int64_t cols) {
  double elements = 1;
  for (const int64_t extent : {groups, rows, cols}) {
    if (extent > 0) elements *= static_cast<double>(extent);
    if (extent < 0 || elements > static_cast<double>(kMaxElements)) {
      fail(name, " has shape ", shape_text(groups, rows, cols), "; expected 0 to ", kMaxElements,
           " elements");
    }
  }
}

void check_operand(std::string_view name, const Operand& operand) {
  check_view(name, operand.elements);
  if (operand.k() > kMaxK) fail(name, " has K = ", operand.k(), "; expected at most ", kMaxK);
  if (!is_mx(operand.type())) return check_float(name, operand.elements);
  if (operand.packed) return check_packed(name, operand.elements);

  const ConstView& scales = operand.scales;
  if (scales.type != DType::kE8M0) {
    fail<TypeError>(name, " has ", name_of(scales.type), " scales; expected e8m0");
  }
  const int64_t blocks = block_count(operand.k());
  if (scales.groups != operand.groups() || scales.rows != operand.rows() || scales.cols != blocks) {
    fail(name, " has scales of shape ", shape_text(scales.groups, scales.rows, scales.cols),
         "; expected ", shape_text(operand.groups(), operand.rows(), blocks));
  }
  if (scales.data == nullptr && !scales.empty()) fail(name, " has null scales; expected memory");
}

void check_shape(std::string_view name, const ConstView& view, int64_t groups, int64_t rows,
                 int64_t cols) {
  if (view.groups != groups || view.rows != rows || view.cols != cols) {
    fail(name, " has shape ", shape_text(view.groups, view.rows, view.cols), "; expected ",
         shape_text(groups, rows, cols));
  }
  check_view(name, view);
}

void check_float(std::string_view name, const ConstView& view) {
  if (is_float(view.type)) return;
  fail<TypeError>(name, " is ", name_of(view.type), "; expected float32, float16 or bfloat16");
}

void check_mx(std::string_view name, DType type) {
  if (!is_mx(type)) fail<TypeError>(name, " is ", name_of(type), "; expected an MX format");
}

void check_unpacked(std::string_view name, const Operand& operand) {
  if (operand.packed) fail<TypeError>(name, " is packed; expected an unpacked tensor");
  check_operand(name, operand);
}

void check_output(std::string_view name, const View& out, int64_t groups, int64_t rows,
                  int64_t cols) {
  check_float(name, out);
  check_shape(name, out, groups, rows, cols);
  if (overlaps_itself(out)) {
    fail(name, " has strides of ", out.row_stride, " and ", out.col_stride,
         " bytes; expected strides that keep its elements apart");
  }
}

}  // namespace cubemm
