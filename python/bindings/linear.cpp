#include "cubemm/ops/linear.hpp"

#include <algorithm>
#include <deque>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"
#include "library_call.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

ImportedOperand import_x(nb::handle object, const Dims& w) {
  ImportedOperand x = import_operand("x", object, Fold::kRows);
  if (x.shape.last() != w.last()) {
    fail("x has shape ", x.shape.text(), "; expected K = ", w.last(), ", as w is ", w.text());
  }
  if (w.rank == 3 && x.shape.rank != 2) fail("x has shape ", x.shape.text(), "; expected [M, K]");
  return x;
}

/// The rows of x that a grouped product reads, and those of out that it writes, if not all in
/// order.
struct RowIndices {
  RowIndices() = default;
  RowIndices(nb::handle gather_object, nb::handle scatter_object) {
    if (!gather_object.is_none()) gather = import_integers("gather", gather_object);
    if (!scatter_object.is_none()) scatter = import_integers("scatter", scatter_object);
  }

  int64_t product_rows(const Operand& x) const { return gather ? std::ssize(*gather) : x.rows(); }

  Dims out_shape(const ImportedOperand& x, int64_t n, nb::handle out) const {
    Dims shape = x.shape.with_last(n);
    if (gather) shape.extents[0] = std::ssize(*gather);
    if (scatter && !out.is_none()) {  // then out may have rows that the call leaves alone
      const Array array("out", out);
      array.require_rank(2, 2);
      shape.extents[0] = std::max(shape.extents[0], array.shape().extents[0]);
    }
    return shape;
  }

  std::optional<std::vector<int64_t>> gather;
  std::optional<std::vector<int64_t>> scatter;
};

/// One product's arguments other than the weights, whose shape is `w`.
struct Call {
  Call(nb::handle x_object, const Dims& w, nb::handle bias_object, TypeName out_dtype,
       nb::handle out_object, const RowIndices& indices = {})
      : x(import_x(x_object, w)),
        bias("bias", bias_object, w.without_last()),
        output(out_object, out_dtype, indices.out_shape(x, w.extents[w.rank - 2], out_object),
               x.operand.type(), x.library),
        out(output.rows()),
        rows(indices.product_rows(x.operand)) {}

  double work() const {
    return static_cast<double>(rows * out.cols) * static_cast<double>(x.operand.k() + 1);
  }

  ImportedOperand x;
  Bias bias;
  Output output;
  View out;
  int64_t rows;  // M
};

nb::object call_linear(nb::handle x, nb::handle w, nb::handle bias, nb::handle activation,
                       nb::handle activations, TypeName out_dtype, nb::handle out) {
  const ImportedOperand weights = import_weights("w", w, 2, 2);
  const Call call(x, weights.shape, bias, out_dtype, out);
  const LinearOptions options{call.bias.view(), parse_activations(activations),
                              parse_epilogue(activation)};
  {
    const LibraryCall scope(call.work());
    linear(call.x.operand, weights.operand, call.out, options);
  }
  return call.output.finish();
}

nb::object call_grouped(nb::handle x, nb::handle w, nb::handle offs, nb::handle sizes,
                        nb::handle gather, nb::handle scatter, nb::handle bias,
                        nb::handle activation, nb::handle activations, TypeName out_dtype,
                        nb::handle out) {
  const ImportedGroups weights("w", w);
  const RowIndices indices(gather, scatter);
  const Call call(x, weights.shape, bias, out_dtype, out, indices);
  const LinearOptions options{call.bias.view(), parse_activations(activations),
                              parse_epilogue(activation), indices.gather, indices.scatter};
  const std::vector<int64_t> ends = import_ends(offs, sizes, weights.shape.extents[0], call.rows);
  {
    const LibraryCall scope(call.work());
    if (weights.is_list) {
      grouped_linear(call.x.operand, weights.operands, ends, call.out, options);
    } else {
      grouped_linear(call.x.operand, weights.operands.front(), ends, call.out, options);
    }
  }
  return call.output.finish();
}

/// Each item of `groups` is (x, w, bias, out).
nb::list call_separate(const nb::list& groups, nb::handle activation, nb::handle activations,
                       TypeName out_dtype) {
  const std::optional<DType> rounding = parse_activations(activations);
  const Epilogue epilogue = parse_epilogue(activation);
  std::deque<ImportedOperand> weights;
  std::deque<Call> calls;
  std::vector<LinearGroup> products;
  for (const nb::handle group : groups) {
    in_group(products.size(), [&] {
      const ImportedOperand& w = weights.emplace_back(import_weights("w", group[1], 2, 2));
      const Call& call = calls.emplace_back(group[0], w.shape, group[2], out_dtype, group[3]);
      products.push_back({call.x.operand, w.operand, call.out, call.bias.view(), epilogue});
    });
  }
  {
    const LibraryCall scope;
    grouped_linear(products, rounding);
  }
  nb::list results;
  for (const Call& call : calls) results.append(call.output.finish());
  return results;
}

std::string_view call_kernel_name(std::string_view x, std::string_view w, nb::handle activations) {
  const DType x_type = parse_type("x", x, /*or_mx=*/true);
  const std::optional<DType> w_type = find_type(w);
  if (!w_type) {
    fail<TypeError>("w is ", w,
                    "; expected float32, float16 or bfloat16, int8, or an MX or GGUF format");
  }
  return cpu::kernel_name(x_type, *w_type, parse_activations(activations));
}

}  // namespace

void bind_linear(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("linear", call_linear, any, any, any, any, any, any, any);
  module.def("grouped_linear", call_grouped, any, any, any, any, any, any, any, any, any, any, any);
  module.def("separate_linears", call_separate, nb::arg(), any, any, any);
  module.def("kernel_name", call_kernel_name, nb::arg(), nb::arg(), any);
}

}  // namespace cubemm::python
