#include "cubemm/ops/linear.hpp"

#include <vector>

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/run.hpp"

namespace cubemm {

namespace {

constexpr OperandNames kNames{"x", "w", "out"};

void check_weights(const Operand& w, int64_t groups, int64_t n, int64_t k) {
  check_operand("w", w);
  check_shape("w", w.elements, groups, n, k);
}

/// The shapes of everything but the weights, which are [groups, n, k].
void check_product(const Operand& x, const View& out, const std::optional<ConstView>& bias,
                   int64_t groups, int64_t n, int64_t k) {
  check_unpacked("x", x);
  check_shape("x", x.elements, 1, x.rows(), k);
  check_output("out", out, 1, x.rows(), n);
  if (bias) check_shape("bias", *bias, 1, groups, n);
}

Product checked_product(const LinearGroup& group, std::optional<DType> activations) {
  const auto& [x, w, out, bias, epilogue] = group;
  check_weights(w, 1, w.rows(), w.k());
  check_product(x, out, bias, 1, w.rows(), w.k());
  const Product product{x, w, bias.value_or(ConstView{}), out, epilogue};
  check_types(kNames, product, activations);
  check_fits_int32(product);
  return product;
}

/// A product over no K at all, which writes zeros.
Product zeros_into(const View& out) {
  const Operand nothing(ConstView{nullptr, out.type == DType::kInt32 ? DType::kInt8 : out.type});
  return {nothing.slice_rows(0, out.rows), nothing.slice_rows(0, out.cols), {}, out};
}

/// `stored` is one stack of all the groups' weights, or each group's own.
void run_grouped(const Operand& x, std::span<const Operand> stored, int64_t group_count,
                 std::span<const int64_t> ends, const View& out, const LinearOptions& options) {
  const ConstView bias = options.bias.value_or(ConstView{});
  // With no weights at all, x stands in for their type.
  for (const Operand& w : stored.empty() ? std::span(&x, 1) : stored) {
    check_types(kNames, {x, w, bias, out, options.epilogue}, options.activations);
  }
  check_ends(ends, group_count, x.rows(), "the rows of x");
  std::vector<Product> groups;
  groups.reserve(std::min(group_count, x.rows()) + 1);
  int64_t first = 0;
  for (int64_t group = 0; group < group_count; first = ends[group++]) {
    const int64_t rows = ends[group] - first;
    if (rows == 0) continue;
    groups.push_back({x.slice_rows(first, rows),
                      stored.size() == 1 ? stored[0].group(group) : stored[group],
                      options.bias ? bias.slice_rows(group, 1) : bias, out.slice_rows(first, rows),
                      options.epilogue});
    check_fits_int32(groups.back());
  }
  if (first < x.rows()) groups.push_back(zeros_into(out.slice_rows(first, x.rows() - first)));
  run_groups(groups, options.activations, /*check_outputs=*/false);
}

}  // namespace

void linear(const Operand& x, const Operand& w, const View& out, const LinearOptions& options) {
  const Product product =
      checked_product({x, w, out, options.bias, options.epilogue}, options.activations);
  if (is_mx(x.type()) || is_mx(w.type()) || options.activations) {
    return run_groups({&product, 1}, options.activations, /*check_outputs=*/false);
  }
  run_batch(product, {}, /*any_order=*/false);
}

void grouped_linear(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options) {
  check_weights(w, w.groups(), w.rows(), w.k());
  check_product(x, out, options.bias, w.groups(), w.rows(), w.k());
  run_grouped(x, {&w, 1}, w.groups(), ends, out, options);
}

void grouped_linear(const Operand& x, std::span<const Operand> w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options) {
  for (size_t group = 0; group < w.size(); ++group) {
    in_group(group, [&] { check_weights(w[group], 1, out.cols, x.k()); });
  }
  check_product(x, out, options.bias, std::ssize(w), out.cols, x.k());
  run_grouped(x, w, std::ssize(w), ends, out, options);
}

void grouped_linear(std::span<const LinearGroup> groups, std::optional<DType> activations) {
  check_activations(activations);
  std::vector<Product> products;
  products.reserve(groups.size());
  for (const LinearGroup& group : groups) {
    in_group(products.size(), [&] { products.push_back(checked_product(group, activations)); });
  }
  run_groups(products, activations, /*check_outputs=*/true);
}

}  // namespace cubemm
