#include "cubemm/core/limits.hpp"

#include <string>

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

void check_packed(std::string_view name, const Operand& operand) {
  const auto [first, total, bytes] = operand.packed.value_or(PackedRows{});
  if (first < 0 || first > total - operand.rows()) {
    fail(name, " is rows ", first, " to ", first + operand.rows(), " of packed weights; expected ",
         "some of their ", total);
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

void check_row_type(std::string_view name, DType type, int64_t k) {
  if (k > kMaxK) fail(name, " has K = ", k, "; expected at most ", kMaxK);
  if (!has_scales(type) && !is_float(type) && type != DType::kInt8) {
    fail<TypeError>(name, " is ", name_of(type), "; expected a float type, int8, MX or GGUF");
  }
  if (is_gguf(type) && k % kScaleBlock != 0) {
    fail(name, " has K = ", k, "; expected a multiple of ", kScaleBlock, " for ", name_of(type));
  }
}

void check_operand(std::string_view name, const Operand& operand) {
  check_view(name, operand.elements);
  check_row_type(name, operand.type(), operand.k());
  if (operand.row_index != nullptr) fail(name, " has a row index; expected the option gather");
  if (operand.packed) return check_packed(name, operand);
  if (!is_mx(operand.type())) return;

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

}  // namespace cubemm
