#include "cpu/plan/kernel_choice.hpp"

#include "cubemm/core/error.hpp"
#include "cubemm/cpu/isa.hpp"

namespace cubemm::cpu {

namespace {

[[noreturn]] void refuse(DType x, DType w) {
  fail<TypeError>("the operands are ", name_of(x), " and ", name_of(w),
                  "; expected float or MX types, or int8 for both with no rounding");
}

}  // namespace

KernelChoice choose_kernel(const InstructionSet& isa, DType x, DType w,
                           std::optional<DType> activations) {
  const bool is_rounded = activations == x;
  if (is_rounded) activations.reset();
  const DType values = activations.value_or(x);
  const auto choice = [&](const Kernel* kernel) {
    return KernelChoice{isa.rows, kernel, {x, activations, values, w}};
  };
  const auto takes_weights = [&](const Kernel* kernel) {
    return kernel != nullptr && kernel->multiply[static_cast<size_t>(w)] != nullptr;
  };

  if (x == DType::kInt8 && w == DType::kInt8 && !activations) return choice(isa.dense_int8);
  if (!(is_mx(x) || is_float(x) || is_rounded) || !takes_weights(isa.fp32)) refuse(x, w);
  const bool integral =
      values == DType::kInt8 || (is_mx(values) && mx_format(values).is_integral());
  if (integral && takes_weights(isa.int8)) return choice(isa.int8);
  const bool fits_bf16 = is_mx(values) || values == DType::kBFloat16;
  if (fits_bf16 && takes_weights(isa.bf16)) return choice(isa.bf16);
  if (integral && takes_weights(isa.int8_in_pairs)) return choice(isa.int8_in_pairs);
  return choice(isa.fp32);
}

std::string_view kernel_name(DType x, DType w, std::optional<DType> activations) {
  if (x == DType::kInt8 && w != x) refuse(x, w);
  return choose_kernel(instruction_set(), x, w, activations).kernel->name;
}

}  // namespace cubemm::cpu
