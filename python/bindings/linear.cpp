#include "cubemm/device/linear.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <deque>

#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

using TypeName = std::optional<std::string_view>;

DType parse_float_type(std::string_view name) {
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    if (name == name_of(type)) return type;
  }
  fail<TypeError>("out_dtype is ", name, "; expected float32, float16 or bfloat16");
}

std::optional<DType> parse_activations(nb::handle activations) {
  if (activations.is_none()) return std::nullopt;
  return parse_format("activations", activations, /*or_int8=*/true);
}

/// One product's arguments other than the weights, whose shape is `w`.
class Call {
 public:
  Call(nb::handle x, const Dims& w, nb::handle bias, TypeName out_dtype, nb::handle out)
      : x_(import_operand("x", x, Fold::kRows)) {
    if (x_.shape.last() != w.last()) {
      fail("x has shape ", x_.shape.text(), "; expected K = ", w.last(), ", as w is ", w.text());
    }
    if (w.rank == 3 && x_.shape.rank != 2)
      fail("x has shape ", x_.shape.text(), "; expected [M, K]");
    if (!bias.is_none()) {
      Dims bias_shape = w.with_last(0);
      --bias_shape.rank;
      Array& array = bias_array_.emplace("bias", bias);
      const DType type = array.float_type();
      array.require_shape(bias_shape);
      bias_ = array.view(type, Fold::kRows);
    }
    choose_output(x_.shape.with_last(w.extents[w.rank - 2]), out_dtype, out);
  }

  const Operand& x() const { return x_.operand; }
  const std::optional<ConstView>& bias() const { return bias_; }
  const View& out() const { return out_; }

  nb::object finish() const {
    if (given_ && allocated_) given_->object()[nb::ellipsis()] = allocated_->object();
    return given_ ? given_->object() : allocated_.value().object();
  }

 private:
  void choose_output(const Dims& shape, TypeName out_dtype, nb::handle out) {
    DType type = out_dtype           ? parse_float_type(*out_dtype)
                 : is_mx(x().type()) ? DType::kFloat32
                                     : x().type();
    Library library = x_.library;
    if (!out.is_none()) {
      const Array& given = given_.emplace("out", out);
      if (out_dtype && given.float_type() != type) {
        fail<TypeError>("out is ", name_of(given.float_type()), "; expected out_dtype, ",
                        *out_dtype);
      }
      type = given.float_type();
      library = given.library();
      given.require_shape(shape);
      given.require_writable();
      if (const auto direct = given.try_view(type, Fold::kRows)) {
        out_ = *direct;
        return;
      }
    }
    out_ = allocated_.emplace(Array::allocate(library, shape, type)).view(type, Fold::kRows);
  }

  ImportedOperand x_;
  std::optional<Array> bias_array_;
  std::optional<ConstView> bias_;
  /// With both, the caller's array has leading axes that do not fold, and is filled afterwards.
  std::optional<Array> given_;
  std::optional<Array> allocated_;
  View out_;
};

std::vector<int64_t> import_integers(const char* name, nb::handle object) {
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object) &&
      !PyRange_Check(object.ptr())) {
    return Array(name, object).integers();
  }
  std::vector<int64_t> values;
  for (const nb::handle item : object) {
    if (PyIndex_Check(item.ptr()) == 0) {
      fail<TypeError>(name, " holds a ", class_of(item), "; expected integers");
    }
    values.push_back(PyNumber_AsSsize_t(item.ptr(), nullptr));  // saturates
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  return values;
}

std::vector<int64_t> import_ends(nb::handle offs, nb::handle sizes, int64_t groups, int64_t rows) {
  if (offs.is_none() == sizes.is_none()) {
    fail(offs.is_none() ? "neither offs nor sizes is" : "both offs and sizes are",
         " given; expected one of them");
  }
  if (sizes.is_none()) return import_integers("offs", offs);
  std::vector<int64_t> ends = import_integers("sizes", sizes);
  if (std::ssize(ends) != groups) {
    fail("sizes has ", ends.size(), " entries; expected ", groups, ", one for each group of w");
  }
  int64_t end = 0;
  for (size_t group = 0; group < ends.size(); ++group) {
    if (ends[group] < 0 || ends[group] > rows - end) {
      fail("sizes[", group, "] is ", ends[group], "; expected 0 to ", rows - end,
           ", the rows of x that are left");
    }
    ends[group] = end += ends[group];
  }
  return ends;
}

nb::object call_linear(nb::handle x, nb::handle w, nb::handle bias, nb::handle activations,
                       TypeName out_dtype, nb::handle out) {
  const std::optional<DType> rounding = parse_activations(activations);
  const ImportedOperand weights = import_weights(w, 2, 2);
  const Call call(x, weights.shape, bias, out_dtype, out);
  {
    const nb::gil_scoped_release release;
    linear(call.x(), weights.operand, call.out(), {call.bias(), rounding});
  }
  return call.finish();
}

/// `weights` is one Operand or a span of them.
template <class Weights>
nb::object run_grouped(nb::handle x, const Weights& weights, const Dims& shape, nb::handle offs,
                       nb::handle sizes, nb::handle bias, nb::handle activations,
                       TypeName out_dtype, nb::handle out) {
  const std::optional<DType> rounding = parse_activations(activations);
  const Call call(x, shape, bias, out_dtype, out);
  const std::vector<int64_t> ends = import_ends(offs, sizes, shape.extents[0], call.x().rows());
  {
    const nb::gil_scoped_release release;
    grouped_linear(call.x(), weights, ends, call.out(), {call.bias(), rounding});
  }
  return call.finish();
}

nb::object call_grouped(nb::handle x, nb::handle w, nb::handle offs, nb::handle sizes,
                        nb::handle bias, nb::handle activations, TypeName out_dtype,
                        nb::handle out) {
  if (!nb::isinstance<nb::list>(w) && !nb::isinstance<nb::tuple>(w)) {
    const ImportedOperand weights = import_weights(w, 3, 3);
    return run_grouped(x, weights.operand, weights.shape, offs, sizes, bias, activations, out_dtype,
                       out);
  }
  std::vector<ImportedOperand> imported;
  std::vector<Operand> weights;
  for (const nb::handle group : w) {
    weights.push_back(imported.emplace_back(import_weights(group, 2, 2)).operand);
    if (imported.back().shape != imported.front().shape) {
      fail("w[", weights.size() - 1, "] has shape ", imported.back().shape.text(), "; expected ",
           imported.front().shape.text(), " like w[0], or a list as x");
    }
  }
  if (weights.empty()) fail("w is an empty list; expected a weight that gives N");
  const Dims shape{{std::ssize(weights), weights[0].rows(), weights[0].k()}, 3};
  return run_grouped(x, std::span<const Operand>(weights), shape, offs, sizes, bias, activations,
                     out_dtype, out);
}

/// Each item of `groups` is (x, w, bias, out).
nb::list call_separate(const nb::list& groups, nb::handle activations, TypeName out_dtype) {
  const std::optional<DType> rounding = parse_activations(activations);
  std::deque<ImportedOperand> weights;
  std::deque<Call> calls;
  std::vector<LinearGroup> products;
  for (const nb::handle group : groups) {
    in_group(products.size(), [&] {
      const ImportedOperand& w = weights.emplace_back(import_weights(group[1], 2, 2));
      const Call& call = calls.emplace_back(group[0], w.shape, group[2], out_dtype, group[3]);
      products.push_back({call.x(), w.operand, call.out(), call.bias()});
    });
  }
  {
    const nb::gil_scoped_release release;
    grouped_linear(products, rounding);
  }
  nb::list results;
  for (const Call& call : calls) results.append(call.finish());
  return results;
}

std::string_view call_kernel_name(const nb::str& x, nb::handle w, nb::handle activations) {
  const std::string_view name = x.c_str();
  const DType type =
      name.find("float") != std::string_view::npos ? parse_float_type(name) : parse_format("x", x);
  return cpu::kernel_name(type, parse_format("w", w), parse_activations(activations));
}

}  // namespace

void bind_linear(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("linear", call_linear, any, any, any, any, any, any);
  module.def("grouped_linear", call_grouped, any, any, any, any, any, any, any, any);
  module.def("separate_linears", call_separate, nb::arg(), any, any);
  module.def("kernel_name", call_kernel_name, nb::arg(), any, any);
}

}  // namespace cubemm::python
