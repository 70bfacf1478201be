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
  // Dense int8 weights meet only dense int8 activations, and those meet no other weights.
  const bool is_dense_int8 = x == DType::kInt8 && !is_rounded;
  if (is_dense_int8 != (w == DType::kInt8) || (is_dense_int8 && activations)) refuse(x, w);
  for (auto next = isa.kernels.rbegin(); next != isa.kernels.rend(); ++next) {
    const Kernel* kernel = *next;
    if (kernel != nullptr && kernel->activations[values].is_exact &&
        kernel->weights[w].multiply != nullptr) {
      return {isa.routines, kernel, {x, activations, values, w}};
    }
  }
  refuse(x, w);
}

std::string_view kernel_name(DType x, DType w, std::optional<DType> activations) {
  if (x == DType::kInt8 && w != x) refuse(x, w);
  if (x == DType::kInt8 && activations == x) activations.reset();
  return choose_kernel(default_instruction_set(), x, w, activations).kernel->name;
}

}  // namespace cubemm::cpu
