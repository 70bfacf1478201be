#include "cubemm/device/linear.hpp"

#include <cstring>
#include <vector>

#include "cubemm/core/buffer.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/cpu/planner.hpp"
#include "cubemm/device/limits.hpp"
#include "device/checks.hpp"
#include "device/overlap.hpp"

namespace cubemm {

namespace {

void check_activations(std::optional<DType> activations) {
  if (!activations || is_mx(*activations) || activations == DType::kInt8) return;
  fail("activations is ", name_of(*activations), "; expected an MX format or int8");
}

void check_weights(const Operand& w, int64_t groups, int64_t n, int64_t k) {
  check_mx("w", w.type());
  check_operand("w", w);
  check_shape("w", w.elements, groups, n, k);
}

/// Everything but the weights, which are [groups, n, k].
void check_product(const Operand& x, const View& out, const std::optional<ConstView>& bias,
                   int64_t groups, int64_t n, int64_t k) {
  check_unpacked("x", x);
  check_shape("x", x.elements, 1, x.rows(), k);
  check_output("out", out, 1, x.rows(), n);
  if (bias) {
    check_float("bias", *bias);
    check_shape("bias", *bias, 1, groups, n);
  }
}

Product checked_product(const LinearGroup& group) {
  const auto& [x, w, out, bias] = group;
  check_weights(w, 1, w.rows(), w.k());
  check_product(x, out, bias, 1, w.rows(), w.k());
  return {x, w, bias.value_or(ConstView{}), out};
}

void check_ends(std::span<const int64_t> ends, int64_t groups, int64_t rows) {
  if (std::ssize(ends) != groups) {
    fail("offs has ", ends.size(), " entries; expected ", groups, ", one for each group of w");
  }
  int64_t previous = 0;
  for (size_t group = 0; group < ends.size(); previous = ends[group++]) {
    if (ends[group] < previous || ends[group] > rows) {
      fail("offs[", group, "] is ", ends[group], "; expected ", previous, " to ", rows,
           ", since ends rise and stay within the rows of x");
    }
  }
}

void launch(std::span<const Product> groups, std::optional<DType> activations) {
  cpu::launch(groups, activations, cpu::plan(groups, activations, cpu::Machine::current()));
}

/// Computes every output before writing any, for outputs that share memory with something.
void launch_apart(std::span<const Product> groups, std::optional<DType> activations) {
  std::vector<Product> apart(groups.begin(), groups.end());
  std::vector<Buffer> buffers;
  for (Product& group : apart) {
    const Buffer& buffer = buffers.emplace_back(group.m() * group.n() * group.c.unit_bytes());
    group.c = view(buffer.data(), group.c.type, 1, group.m(), group.n());
  }
  launch(apart, activations);
  for (size_t group = 0; group < groups.size(); ++group) {
    const View& out = groups[group].c;
    const int64_t run = out.col_stride == out.unit_bytes() ? out.cols : 1;
    for (int64_t row = 0; row < out.rows; ++row) {
      for (int64_t col = 0; col < out.cols; col += run) {
        std::memcpy(out.at(row, col), apart[group].c.at(row, col), run * out.unit_bytes());
      }
    }
  }
}

void run(std::span<const Product> groups, std::optional<DType> activations, bool separate_outputs) {
  check_activations(activations);
  if (outputs_overlap(groups, separate_outputs)) return launch_apart(groups, activations);
  launch(groups, activations);
}

/// A product over no K at all, which writes zeros.
Product zeros_into(const View& out) {
  const ConstView nothing{nullptr, DType::kE2M1, 1, 0, 0};
  return {
      Operand(nothing).slice_rows(0, out.rows), Operand(nothing).slice_rows(0, out.cols), {}, out};
}

template <class WeightsOf>
void run_grouped(const Operand& x, int64_t group_count, const WeightsOf& weights_of,
                 std::span<const int64_t> ends, const View& out, const LinearOptions& options) {
  check_ends(ends, group_count, x.rows());
  std::vector<Product> groups;
  groups.reserve(std::min(group_count, x.rows()) + 1);
  int64_t first = 0;
  for (int64_t group = 0; group < group_count; first = ends[group++]) {
    const int64_t rows = ends[group] - first;
    if (rows == 0) continue;
    groups.push_back({x.slice_rows(first, rows), weights_of(group),
                      options.bias ? options.bias->slice_rows(group, 1) : ConstView{},
                      out.slice_rows(first, rows)});
  }
  if (first < x.rows()) groups.push_back(zeros_into(out.slice_rows(first, x.rows() - first)));
  run(groups, options.activations, /*separate_outputs=*/false);
}

}  // namespace

void linear(const Operand& x, const Operand& w, const View& out, const LinearOptions& options) {
  const Product product = checked_product({x, w, out, options.bias});
  run({&product, 1}, options.activations, /*separate_outputs=*/false);
}

void grouped_linear(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options) {
  check_weights(w, w.groups(), w.rows(), w.k());
  check_product(x, out, options.bias, w.groups(), w.rows(), w.k());
  run_grouped(x, w.groups(), [&](int64_t group) { return w.group(group); }, ends, out, options);
}

void grouped_linear(const Operand& x, std::span<const Operand> w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options) {
  for (size_t group = 0; group < w.size(); ++group) {
    in_group(group, [&] { check_weights(w[group], 1, out.cols, x.k()); });
  }
  check_product(x, out, options.bias, std::ssize(w), out.cols, x.k());
  run_grouped(x, std::ssize(w), [&](int64_t group) { return w[group]; }, ends, out, options);
}

void grouped_linear(std::span<const LinearGroup> groups, std::optional<DType> activations) {
  std::vector<Product> products;
  products.reserve(groups.size());
  for (const LinearGroup& group : groups) {
    in_group(products.size(), [&] { products.push_back(checked_product(group)); });
  }
  run(products, activations, /*separate_outputs=*/true);
}

}  // namespace cubemm
