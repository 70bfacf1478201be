#include "cubemm/ops/matmul.hpp"

#include <algorithm>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "library_call.hpp"

namespace cubemm::python {

namespace {

/// An array's batch axes, and the row and column axes that it has. A vector lacks one of those.
class Stack {
 public:
  Stack(const Array& array, bool has_rows, bool has_cols)
      : array_(array), batch_rank_(array.shape().rank - (has_rows ? 1 : 0) - (has_cols ? 1 : 0)) {
    const int row_axis = has_rows ? batch_rank_ : -1;
    const int col_axis = has_cols ? array.shape().rank - 1 : -1;
    matrix = {array.data(), array.dense_type(), 1, extent(row_axis), extent(col_axis), 0, 0, 0};
    // An axis of one element counts as contiguous only if the other is not.
    matrix.row_stride = stride(row_axis);
    matrix.col_stride = stride(col_axis);
    const int64_t unit = matrix.unit_bytes();
    if (matrix.cols == 1 && matrix.row_stride != unit) matrix.col_stride = unit;
    if (matrix.rows == 1 && matrix.col_stride != unit) matrix.row_stride = unit;
  }

  int batch_rank() const { return batch_rank_; }
  /// Batch axes line up from the right, and `back` counts from there.
  int64_t batch_extent(int back) const { return extent(batch_rank_ - 1 - back); }
  int64_t batch_stride(int back) const { return stride(batch_rank_ - 1 - back); }

  View matrix;

 private:
  int64_t extent(int axis) const { return axis < 0 ? 1 : array_.shape().extents[axis]; }
  int64_t stride(int axis) const { return extent(axis) == 1 ? 0 : array_.stride(axis); }

  const Array& array_;
  int batch_rank_;
};

/// Merges the axes that step evenly, and makes the longest the views' own.
std::span<const BatchAxis> fold_batch(Stack& a, Stack& b, Stack& c, std::span<BatchAxis> axes) {
  size_t count = 0;
  for (int back = 0; back < c.batch_rank(); ++back) {
    const BatchAxis axis{c.batch_extent(back), a.batch_stride(back), b.batch_stride(back),
                         c.batch_stride(back)};
    if (axis.count == 1) continue;
    BatchAxis* inner = count == 0 ? nullptr : &axes[count - 1];
    if (inner != nullptr && axis.a_stride == inner->count * inner->a_stride &&
        axis.b_stride == inner->count * inner->b_stride &&
        axis.c_stride == inner->count * inner->c_stride) {
      inner->count *= axis.count;
    } else {
      axes[count++] = axis;
    }
  }
  if (count == 0) return {};
  axes = axes.first(count);
  const auto longest = std::ranges::max_element(axes, {}, &BatchAxis::count);
  std::rotate(axes.begin(), longest, longest + 1);
  a.matrix.groups = b.matrix.groups = c.matrix.groups = axes[0].count;
  a.matrix.group_stride = axes[0].a_stride;
  b.matrix.group_stride = axes[0].b_stride;
  c.matrix.group_stride = axes[0].c_stride;
  return axes.subspan(1);
}

nb::object call_matmul(nb::handle a_object, nb::handle b_object, nb::handle bias_object,
                       nb::handle activation, TypeName out_dtype, nb::handle out) {
  const Array a_array("a", a_object);
  const Array b_array("b", b_object);
  a_array.require_rank(1, kMaxRank);
  b_array.require_rank(1, kMaxRank);
  const bool has_rows = a_array.shape().rank > 1;
  const bool has_cols = b_array.shape().rank > 1;
  Stack a(a_array, has_rows, true);
  Stack b(b_array, true, has_cols);
  const auto fail_shapes = [&](const char* expected) {
    fail("a has shape ", a_array.shape().text(), " and b ", b_array.shape().text(), "; expected ",
         expected);
  };
  if (a.matrix.cols != b.matrix.rows) fail_shapes("the same K in both");

  Dims shape;
  for (int back = std::max(a.batch_rank(), b.batch_rank()) - 1; back >= 0; --back) {
    const int64_t left = a.batch_extent(back);
    const int64_t right = b.batch_extent(back);
    if (left != right && left != 1 && right != 1) fail_shapes("batch axes that broadcast");
    shape.extents[shape.rank++] = left == 1 ? right : left;
  }
  if (has_rows) shape.extents[shape.rank++] = a.matrix.rows;
  if (has_cols) shape.extents[shape.rank++] = b.matrix.cols;

  const Epilogue epilogue = parse_epilogue(activation);
  const Bias bias("bias", bias_object, {{b.matrix.cols}, 1});
  const Output output(out, out_dtype, shape, a.matrix.type, a_array.library());
  Stack c(output.array(), has_rows, has_cols);
  std::array<BatchAxis, kMaxRank> axes;
  const std::span<const BatchAxis> outer = fold_batch(a, b, c, axes);
  const int64_t outputs = count_of(outer) * c.matrix.groups * c.matrix.rows * c.matrix.cols;
  {
    const LibraryCall scope(static_cast<double>(outputs) * static_cast<double>(a.matrix.cols + 1));
    matmul(a.matrix, b.matrix, c.matrix, {bias.view(), epilogue, outer});
  }
  const bool is_scalar = shape.rank == 0 && out.is_none() && a_array.library() == Library::kNumpy;
  return is_scalar ? nb::object(output.finish()[nb::tuple()]) : output.finish();
}

nb::object call_grouped_matmul(nb::handle a_object, nb::handle b_object, nb::handle offs,
                               nb::handle sizes, TypeName out_dtype, nb::handle out) {
  Array a_array("a", a_object);
  Array b_array("b", b_object);
  a_array.require_rank(2, 2);
  b_array.require_rank(2, 2);
  const View a = a_array.view(a_array.dense_type(), Fold::kRows);
  const View b = b_array.view(b_array.dense_type(), Fold::kRows);
  const std::vector<int64_t> ends = import_ends(offs, sizes, -1, a.cols);
  const Output output(out, out_dtype, {{std::ssize(ends), a.rows, b.cols}, 3}, a.type,
                      a_array.library());
  const View c = Array(output.array()).view(output.type(), Fold::kStack);
  {
    const LibraryCall scope;
    grouped_matmul(a, b, ends, c);
  }
  return output.finish();
}

}  // namespace

void bind_matmul(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("matmul", call_matmul, any, any, any, any, any, any);
  module.def("grouped_matmul", call_grouped_matmul, any, any, any, any, any, any);
}

}  // namespace cubemm::python
