// The arguments that the products share.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "array.hpp"
#include "cubemm/core/epilogue.hpp"

namespace cubemm::python {

using TypeName = std::optional<std::string_view>;

/// The place of `object` among `words`.
size_t parse_word(const char* name, nb::handle object,
                  std::initializer_list<std::string_view> words);

/// A dense type or, with `or_mx`, an MX format.
DType parse_type(const char* name, std::string_view text, bool or_mx = false);
std::optional<DType> parse_activations(nb::handle activations);
Epilogue parse_epilogue(nb::handle activation);

/// A list, a tuple, a range, or an array with one axis.
std::vector<int64_t> import_integers(const char* name, nb::handle object);

/// Exactly one of `offs` and `sizes` is given. Sizes add up to at most `extent`, and there are
/// `groups` of them unless that is negative.
std::vector<int64_t> import_ends(nb::handle offs, nb::handle sizes, int64_t groups, int64_t extent);

/// An array or None.
class Bias {
 public:
  Bias(const char* name, nb::handle object, const Dims& shape);
  const std::optional<ConstView>& view() const { return view_; }
  nb::handle owner() const { return owner_; }

 private:
  nb::object owner_;
  std::optional<ConstView> view_;
};

/// The caller's `out`, or a new array like the first operand.
class Output {
 public:
  Output(nb::handle out, TypeName out_dtype, const Dims& shape, DType input, Library library);

  const Array& array() const { return array_; }
  DType type() const { return type_; }
  /// The result as one matrix. Where its leading axes do not fold, `finish` fills it.
  View rows();
  nb::object finish() const;

 private:
  Array array_;
  DType type_;
  bool is_given_;
  std::optional<Array> stand_in_;
};

}  // namespace cubemm::python
