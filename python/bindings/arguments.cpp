#include "arguments.hpp"

#include <algorithm>

#include "cubemm/core/error.hpp"
#include "operand.hpp"

namespace cubemm::python {

namespace {

DType result_type(TypeName out_dtype, DType input) {
  if (!out_dtype)
    return input == DType::kInt8 ? DType::kInt32 : has_scales(input) ? DType::kFloat32 : input;
  const DType type = parse_type("out_dtype", *out_dtype);
  if (!is_float(type) && (type != DType::kInt32 || input != DType::kInt8)) {
    fail<TypeError>("out_dtype is ", *out_dtype,
                    "; expected float32, float16 or bfloat16, or int32 for int8 operands");
  }
  return type;
}

}  // namespace

size_t parse_word(const char* name, nb::handle object,
                  std::initializer_list<std::string_view> words) {
  std::string_view text;
  nb::try_cast(object, text);
  const auto* found = std::ranges::find(words, text);
  if (found != words.end()) return found - words.begin();
  std::string all;
  for (const std::string_view& word : words) {
    all.append(all.empty() ? "" : &word + 1 == words.end() ? " or " : ", ").append(word);
  }
  fail(name, " is ", nb::repr(object).c_str(), "; expected ", all);
}

DType parse_type(const char* name, std::string_view text, bool or_mx) {
  const std::optional<DType> type = find_type(text);
  if (type && (is_dense(*type) || (or_mx && !is_gguf(*type)))) return *type;
  fail<TypeError>(name, " is ", text, "; expected float32, float16 or bfloat16",
                  or_mx ? ", int8 or an MX format" : ", or int32 for int8 operands");
}

std::optional<DType> parse_activations(nb::handle activations) {
  if (activations.is_none()) return std::nullopt;
  return parse_format("activations", activations, is_mx, /*or_int8=*/true);
}

Epilogue parse_epilogue(nb::handle activation) {
  if (activation.is_none()) return {};
  constexpr std::array kActivations{Activation::kRelu, Activation::kGelu, Activation::kSilu};
  return {kActivations.at(parse_word("activation", activation, {"relu", "gelu", "silu"}))};
}

std::vector<int64_t> import_integers(const char* name, nb::handle object) {
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object) &&
      !PyRange_Check(object.ptr())) {
    Array array(name, object);
    array.require_rank(1, 1);
    return array.integers();
  }
  std::vector<int64_t> values;
  for (const nb::handle item : object) {
    if (PyIndex_Check(item.ptr()) == 0 || PyBool_Check(item.ptr())) {
      fail<TypeError>(name, " holds a ", class_of(item), "; expected integers");
    }
    values.push_back(PyNumber_AsSsize_t(item.ptr(), nullptr));  // saturates
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  return values;
}

std::vector<int64_t> import_ends(nb::handle offs, nb::handle sizes, int64_t groups,
                                 int64_t extent) {
  if (offs.is_none() == sizes.is_none()) {
    fail(offs.is_none() ? "neither offs nor sizes is" : "both offs and sizes are",
         " given; expected one of them");
  }
  if (sizes.is_none()) return import_integers("offs", offs);
  std::vector<int64_t> ends = import_integers("sizes", sizes);
  if (groups >= 0 && std::ssize(ends) != groups) {
    fail("sizes has ", ends.size(), " entries; expected ", groups, ", one for each group");
  }
  int64_t end = 0;
  for (size_t group = 0; group < ends.size(); ++group) {
    if (ends[group] < 0 || ends[group] > extent - end) {
      fail("sizes[", group, "] is ", ends[group], "; expected 0 to ", extent - end,
           ", which is all that is left");
    }
    ends[group] = end += ends[group];
  }
  return ends;
}

Bias::Bias(const char* name, nb::handle object, const Dims& shape) {
  if (object.is_none()) return;
  Array array(name, object);
  const DType type = array.dense_type();
  array.require_shape(shape);
  view_ = array.view(type, Fold::kRows);
  owner_ = array.object();
}

Output::Output(nb::handle out, TypeName out_dtype, const Dims& shape, DType input, Library library)
    : array_(out.is_none() ? Array::allocate(library, shape, result_type(out_dtype, input))
                           : Array("out", out)),
      type_(array_.dense_type()),
      is_given_(!out.is_none()) {
  if (!is_given_) return;
  if (out_dtype && type_ != result_type(out_dtype, input)) {
    fail<TypeError>("out is ", name_of(type_), "; expected out_dtype, ", *out_dtype);
  }
  array_.require_shape(shape);
  array_.require_writable();
}

View Output::rows() {
  if (const auto direct = array_.try_view(type_, Fold::kRows)) return *direct;
  array_.require_apart(type_);
  return stand_in_.emplace(Array::allocate(array_.library(), array_.shape(), type_))
      .view(type_, Fold::kRows);
}

nb::object Output::finish() const {
  if (stand_in_) array_.object()[nb::ellipsis()] = stand_in_->object();
  if (is_given_) array_.mark_written();
  return array_.object();
}

}  // namespace cubemm::python
