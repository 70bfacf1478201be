#include "cpu/route.hpp"

#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"

namespace cubemm::cpu {

namespace {

/// The bf16 numbers that add up to any value of this type.
int bf16_terms(DType type) {
  if (is_mx(type) || type == DType::kBFloat16) return 1;
  return type == DType::kFloat16 ? 2 : 3;
}

}  // namespace

Route choose_route(const InstructionSet& isa, DType x, DType w, std::optional<DType> activations) {
  if (activations == x) activations.reset();
  const DType values = activations.value_or(x);
  const int terms = bf16_terms(values);
  const auto route = [&](const Family* family, int split) {
    return Route{isa.rows, family, {x, activations, values, w, split}};
  };
  const auto takes_weights = [&](const Family* family) {
    return family != nullptr && family->multiply[static_cast<size_t>(w)] != nullptr;
  };

  if (x == DType::kInt8 && w == DType::kInt8 && !activations) return route(isa.dense_int8, 1);
  if (!(is_mx(x) || is_float(x)) || !takes_weights(isa.fp32)) {
    fail<TypeError>("the operands are ", name_of(x), " and ", name_of(w),
                    "; expected float or MX types, or int8 for both with no rounding");
  }
  const bool has_matrix_unit = takes_weights(isa.bf16) && isa.bf16->is_matrix_unit;
  if (has_matrix_unit && terms == 1) return route(isa.bf16, terms);
  const bool integral =
      values == DType::kInt8 || (is_mx(values) && mx_format(values).is_integral());
  if (integral && takes_weights(isa.int8)) return route(isa.int8, 1);
  if (has_matrix_unit || (takes_weights(isa.bf16) && terms == 1)) return route(isa.bf16, terms);
  return route(isa.fp32, 1);
}

std::string_view kernel_name(DType x, DType w, std::optional<DType> activations) {
  return choose_route(instruction_set(), x, w, activations).family->name;
}

}  // namespace cubemm::cpu
