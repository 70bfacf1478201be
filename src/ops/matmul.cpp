#include "cubemm/ops/matmul.hpp"

#include <vector>

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/dense_batch.hpp"
#include "ops/grouped_call.hpp"

namespace cubemm {

namespace {

/// `matrix` as `groups` of [rows, K].
ConstView checked_operand(const char* name, ConstView matrix, int64_t groups) {
  if (has_scales(matrix.type)) {
    fail<TypeError>(name, " is ", name_of(matrix.type),
                    "; expected a dense type, or a call to linear");
  }
  check_operand(name, matrix);
  if (matrix.groups == 1) {
    matrix.group_stride = 0;
  } else if (matrix.groups != groups) {
    fail(name, " has ", matrix.groups, " groups; expected 1, or ", groups, " as out has");
  }
  matrix.groups = groups;
  return matrix;
}

Product checked_batch(const ConstView& a, const ConstView& b, const View& out,
                      const MatmulOptions& options) {
  const Product batch{checked_operand("a", a, out.groups),
                      checked_operand("b", b.transposed(), out.groups),
                      options.bias.value_or(ConstView{}), out, options.epilogue};
  if (b.rows != a.cols)
    fail("b has ", b.rows, " rows; expected K = ", a.cols, ", the columns of a");
  check_output("out", out, out.groups, a.rows, b.cols, options.outer);
  if (options.bias) check_shape("bias", *options.bias, 1, 1, b.cols);
  check_types({"a", "b", "out"}, batch, {});
  return batch;
}

}  // namespace

void matmul(const ConstView& a, const ConstView& b, const View& out, const MatmulOptions& options,
            const Context& context) {
  const Product batch = checked_batch(a, b, out, options);
  check_fits_int32(batch, options.outer);
  run_batch(batch, options.outer, /*any_order=*/true, cpu::Machine(context));
}

void grouped_matmul(const ConstView& a, const ConstView& b, std::span<const int64_t> ends,
                    const View& out, const Epilogue& epilogue, const Context& context) {
  check_shape("a", a, 1, a.rows, a.cols);
  check_shape("b", b, 1, b.rows, b.cols);
  const Product all = checked_batch(a, b, out, {.epilogue = epilogue});
  check_ends(ends, out.groups, a.cols, "the columns of a");
  GroupedCall call(context);
  std::vector<Product>& groups = call.products;
  groups.reserve(ends.size());
  int64_t first = 0;
  for (int64_t group = 0; group < out.groups; first = ends[group++]) {
    const auto part = [&](const Operand& rows) {
      return rows.elements.group(0).slice(0, first, rows.rows(), ends[group] - first);
    };
    groups.push_back({part(all.a), part(all.b), {}, out.group(group), epilogue});
    transpose_if_faster(groups.back());
  }
  call.keep_outputs_apart(/*among_outputs=*/false);
  call.make_plan({});
  call.run();
}

}  // namespace cubemm
