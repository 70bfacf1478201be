#include "cubemm/tensor/plain_operand.hpp"

namespace cubemm {

namespace {

std::optional<View> strided_view(const Matrix& matrix) {
  const auto& [rows, cols, base] = matrix.layout;
  if (rows.even_from(0) < rows.count || cols.even_from(0) < cols.count) return std::nullopt;
  const int64_t first = matrix.layout.offset(0, 0);
  const bool is_paired = bit_width(matrix.type) == 4;
  if (is_paired && (cols.stride != 1 || (first | rows.stride) % 2 != 0)) return std::nullopt;
  return View{.data = matrix.data + matrix.byte_of(first),
              .type = matrix.type,
              .rows = rows.count,
              .cols = cols.count,
              .row_stride = matrix.byte_of(rows.stride),
              .col_stride = storage_bytes(matrix.type, cols.stride)};
}

}  // namespace

View required_view(const char* name, const Matrix& matrix) {
  if (const auto strided = strided_view(matrix)) return *strided;
  fail(name, " is not strided; expected the ND layout");
}

View PlainOperand::in_place_or_copied(const Matrix& matrix, ScratchMatrix& scratch) {
  if (const auto in_place = strided_view(matrix)) return *in_place;
  is_copy_ = true;
  scratch.assign(matrix);
  return scratch.view();
}

const Operand& PlainOperand::assign(const TensorOperand& from, bool hf32) {
  const Matrix& elements = from.elements;
  is_copy_ = hf32 && elements.type == DType::kFloat32;
  if (from.packed != nullptr) {
    if (is_copy_) fail("B is packed; expected unpacked weights in HF32 mode");
    if (elements.cols() != from.packed->k()) {
      fail("packed weights are sliced to K = ", elements.cols(), "; expected all of their ",
           from.packed->k(), ", as after DisableSplitSingleK");
    }
    operand_ = from.packed->slice_rows(elements.layout.rows.first, elements.rows());
  } else if (is_copy_) {
    elements_.assign(elements);
    elements_.round_to_hf32();
    operand_ = elements_.view();
  } else if (is_mx(elements.type)) {
    const Matrix used = from.scales.slice(0, 0, elements.rows(), block_count(elements.cols()));
    operand_ = {in_place_or_copied(elements, elements_), in_place_or_copied(used, scales_)};
  } else {
    operand_ = in_place_or_copied(elements, elements_);
  }
  return operand_;
}

}  // namespace cubemm
