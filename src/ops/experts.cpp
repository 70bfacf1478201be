#include "ops/experts.hpp"

#include <algorithm>

#include "ops/checks.hpp"

namespace cubemm {

GroupedProjection Experts::first() const {
  return {&layer.first_, layer.up_ ? layer.options_.gate_bias : layer.options_.gate_up_bias};
}

std::optional<GroupedProjection> Experts::up() const {
  if (layer.up_) return GroupedProjection{&*layer.up_, layer.options_.up_bias};
  if (gate().is_interleaved || gate().gating == Gating::kSquaredRelu) return std::nullopt;
  return GroupedProjection{&layer.first_, layer.options_.gate_up_bias, intermediate_size()};
}

Product Experts::gate_up_product(int64_t expert, const Operand& x, const View& inner) const {
  const int64_t rows = inner.cols * gate().rows_per_output();
  const auto [weights, bias] = first().of(expert, 0, rows);
  Product product{x, weights, bias, inner, {}, gate()};
  if (const auto apart = up()) product.up = apart->of(expert, 0, rows);
  return product;
}

Product Experts::down_product(int64_t expert, const Operand& inner, int64_t col,
                              const View& out) const {
  const auto [weights, bias] = down().of(expert, col, out.cols);
  return {inner, weights, bias, out};
}

void Experts::check_call(const Operand& x, int64_t ids, const ConstView& expert_weights,
                         const View& out) const {
  const int64_t tokens = x.rows();
  const int64_t top_k = expert_weights.cols;
  check_activation_operand(x);
  if (!is_mx(x.type())) check_float("x", x.elements);
  check_shape("x", x.elements, 1, tokens, layer.hidden_size());
  check_float("expert_weights", expert_weights);
  check_shape("expert_weights", expert_weights, 1, tokens, top_k);
  if (top_k > kMaxK) fail("each token has ", top_k, " experts; expected at most ", kMaxK);
  check_float("out", out);
  check_output("out", out, 1, tokens, layer.hidden_size());
  if (ids != tokens * top_k) {
    fail("expert_ids has ", ids, " entries; expected ", tokens, " x ", top_k);
  }
}

void Experts::check_out_apart(const Operand& x, Extent ids, const ConstView& expert_weights,
                              const View& out,
                              std::optional<std::span<const int64_t>> chosen) const {
  const Extent written = extent_of(out);
  const auto is_read = [&](const Operand& input) { return overlaps(input, written); };
  const auto is_read_in = [&](const GroupedProjection& projection) {
    if (projection.bias && is_read(*projection.bias)) return true;
    const std::span<const Operand> parts = projection.weights->parts();
    if (parts.size() == 1 || !chosen) return std::ranges::any_of(parts, is_read);
    return std::ranges::any_of(*chosen,
                               [&](int64_t id) { return id < count() && is_read(parts[id]); });
  };
  if ((is_read(x) && x.elements != ConstView(out)) || is_read(expert_weights) ||
      written.overlaps(ids) || is_read_in(first()) || (layer.up_ && is_read_in(*up())) ||
      is_read_in(down())) {
    fail("out overlaps an input; expected memory of its own, or exactly that of x");
  }
}

}  // namespace cubemm
