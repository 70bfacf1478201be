#include "ops/group_weights.hpp"

#include "ops/checks.hpp"

namespace cubemm {

void check_weights(const Operand& w, int64_t groups, int64_t n, int64_t k) {
  check_operand("w", w);
  check_shape("w", w.elements, groups, n, k);
}

void check_product(const Operand& x, const View& out, int64_t out_rows,
                   const std::optional<ConstView>& bias, int64_t groups, int64_t n, int64_t k) {
  check_activation_operand(x);
  check_shape("x", x.elements, 1, x.rows(), k);
  check_output("out", out, 1, out_rows, n);
  if (bias) check_shape("bias", *bias, 1, groups, n);
}

GroupWeights::GroupWeights(const Operand& stack, const Operand& /*x*/, const View& /*out*/)
    : stored(&stack, 1), count(stack.groups()), n(stack.rows()), k(stack.k()) {
  check_operand("w", stack);
}

GroupWeights::GroupWeights(std::span<const Operand> list, const Operand& x, const View& out)
    : stored(list), count(std::ssize(list)), n(out.cols), k(x.k()) {
  for (size_t group = 0; group < list.size(); ++group) {
    in_group(group, [&] { check_weights(list[group], 1, n, k); });
  }
}

void GroupWeights::check_call(const Operand& x, const View& out, int64_t out_rows,
                              const std::optional<ConstView>& bias, const Epilogue& epilogue,
                              std::optional<DType> activations) const {
  check_product(x, out, out_rows, bias, count, n, k);
  // With no weights at all, x stands in for their type.
  for (const Operand& part : stored.empty() ? std::span(&x, 1) : stored) {
    check_types(kLinearNames, {x, part, bias.value_or(ConstView{}), out, epilogue}, activations);
  }
}

}  // namespace cubemm
