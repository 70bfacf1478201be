#include "cubemm/ascend/tensor/strided_operand.hpp"

namespace cubemm {

namespace {

bool is_strided(const Matrix& matrix) {
  const auto& [rows, cols, base] = matrix.layout;
  if (rows.even_from(0) < rows.count || cols.even_from(0) < cols.count) return false;
  return bit_width(matrix.type) > 4 ||
         (cols.stride == 1 && (matrix.layout.offset(0, 0) | rows.stride) % 2 == 0);
}

template <class Byte>
BasicView<Byte> view_of(const Matrix& strided) {
  const auto& [rows, cols, base] = strided.layout;
  return {.data = strided.data + strided.byte_of(strided.layout.offset(0, 0)),
          .type = strided.type,
          .rows = rows.count,
          .cols = cols.count,
          .row_stride = strided.byte_of(rows.stride),
          .col_stride = storage_bytes(strided.type, cols.stride)};
}

}  // namespace

View required_view(const char* name, const Matrix& matrix) {
  if (!is_strided(matrix)) fail(name, " is not strided; expected the ND layout");
  return view_of<uint8_t>(matrix);
}

ConstView StridedOperand::in_place_or_copied(const Matrix& matrix, ScratchMatrix& scratch) {
  if (is_strided(matrix)) return view_of<const uint8_t>(matrix);
  is_copy_ = true;
  return view_of<const uint8_t>(scratch.assign(matrix));
}

const Operand& StridedOperand::assign(const TensorOperand& from, bool hf32) {
  const Matrix& elements = from.elements;
  is_copy_ = hf32 && elements.type == DType::kFloat32;
  if (from.packed != nullptr) {
    if (is_copy_) fail("B is packed; expected unpacked weights in HF32 mode");
    if (elements.cols() != from.packed->k()) {
      fail("packed weights are sliced to K = ", elements.cols(), "; expected all of their ",
           from.packed->k(), ", as after DisableSplitSingleK");
    }
    operand_ = from.packed->slice_rows(elements.layout.rows.first, elements.rows());
    return operand_;
  }
  operand_.packed.reset();
  if (is_copy_) {
    operand_.elements = view_of<const uint8_t>(elements_.assign(elements));
    elements_.round_to_hf32();
    return operand_;
  }
  operand_.elements = in_place_or_copied(elements, elements_);
  if (!is_mx(elements.type)) return operand_;
  operand_.scales = in_place_or_copied(from.scales, scales_);
  operand_.scales.cols = block_count(elements.cols());
  return operand_;
}

}  // namespace cubemm
