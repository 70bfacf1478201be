#include "cubemm/ops/linear.hpp"

#include <ostream>

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/dense_batch.hpp"
#include "ops/group_weights.hpp"
#include "ops/grouped_call.hpp"
#include "ops/overlap.hpp"

namespace cubemm {

namespace {

Product checked_product(const LinearGroup& group, std::optional<DType> activations) {
  const auto& [x, w, out, bias, epilogue] = group;
  check_weights(w, 1, w.rows(), w.k());
  check_product(x, out, x.rows(), bias, 1, w.rows(), w.k());
  const Product product{x, w, bias.value_or(ConstView{}), out, epilogue};
  check_types(kLinearNames, product, activations);
  check_fits_int32(product);
  return product;
}

/// Checks a grouped call, and fills `call` with a product for each group that has rows.
void prepare(GroupedCall& call, const Operand& x, const GroupWeights& w,
             std::span<const int64_t> ends, const View& out, const LinearOptions& options) {
  const int64_t m = options.gather ? std::ssize(*options.gather) : x.rows();
  w.check_call(x, out, options.scatter ? out.rows : m, options.bias, options.epilogue,
               options.activations);
  const ConstView bias = options.bias.value_or(ConstView{});
  if (options.gather) call.gathered_rows = checked_gather(*options.gather, x.rows());
  if (options.scatter) call.scattered_rows = checked_scatter(*options.scatter, m, out.rows);
  check_ends(ends, w.count, m, options.gather ? "the entries of gather" : "the rows of x");

  const Extent written = extent_of(out);
  const auto is_written = [&](const Operand& input) { return overlaps(input, written); };
  View target = out;
  if (is_written(x) || is_written(bias) || std::ranges::any_of(w.stored, is_written)) {
    const bool is_updated = options.epilogue.beta != 0 || options.scatter;
    target =
        call.stand_ins.emplace_back(out, std::span<const BatchAxis>{}, is_updated, call.machine)
            .view();
  }

  const Operand rows = options.gather ? x.gather(call.gathered_rows) : x;
  const Scatter scatter{options.scatter ? call.scattered_rows.data() : nullptr};
  const auto add = [&](int64_t first, int64_t count, const Operand& a, const Operand& b,
                       const ConstView& own_bias, const Epilogue& epilogue) {
    call.products.push_back({a.slice_rows(first, count),
                             b,
                             own_bias,
                             target.slice_rows(scatter ? 0 : first, count),
                             epilogue,
                             {},
                             scatter.from(first)});
  };
  call.products.reserve(std::min(w.count, m) + 1);
  int64_t first = 0;
  for (int64_t group = 0; group < w.count; first = ends[group++]) {
    if (ends[group] == first) continue;
    add(first, ends[group] - first, rows, w[group], options.bias ? bias.slice_rows(group, 1) : bias,
        options.epilogue);
  }
  if (first < m) {
    // A product over no K at all writes zeros.
    const Operand nothing(ConstView{nullptr, out.type == DType::kInt32 ? DType::kInt8 : out.type});
    add(first, m - first, nothing, nothing.slice_rows(0, out.cols), {}, {});
  }
  call.make_plan(options.activations);
}

}  // namespace

void linear(const Operand& x, const Operand& w, const View& out, const LinearOptions& options,
            const Context& context) {
  if (has_scales(x.type()) || has_scales(w.type()) || options.activations || options.gather ||
      options.scatter) {
    check_weights(w, 1, w.rows(), w.k());
    const int64_t end = options.gather ? std::ssize(*options.gather) : x.rows();
    return grouped_linear(x, w, {&end, 1}, out, options, context);
  }
  run_batch(checked_product({x, w, out, options.bias, options.epilogue}, {}), {},
            /*any_order=*/false, cpu::Machine(context));
}

void grouped_linear(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options, const Context& context) {
  GroupedCall call(context);
  prepare(call, x, {w, x, out}, ends, out, options);
  call.run();
}

void grouped_linear(const Operand& x, std::span<const Operand> w, std::span<const int64_t> ends,
                    const View& out, const LinearOptions& options, const Context& context) {
  GroupedCall call(context);
  prepare(call, x, {w, x, out}, ends, out, options);
  call.run();
}

void grouped_linear(std::span<const LinearGroup> groups, std::optional<DType> activations,
                    const Context& context) {
  check_activations(activations);
  GroupedCall call(context);
  call.products.reserve(groups.size());
  for (const LinearGroup& group : groups) {
    in_group(call.products.size(),
             [&] { call.products.push_back(checked_product(group, activations)); });
  }
  call.keep_outputs_apart(/*among_outputs=*/true);
  call.make_plan(activations);
  call.run();
}

LinearPlan::LinearPlan(const Operand& x, const Operand& w, std::span<const int64_t> ends,
                       const View& out, const LinearOptions& options, const Context& context)
    : call_(std::make_shared<GroupedCall>(context)) {
  prepare(*call_, x, {w, x, out}, ends, out, options);
}

void LinearPlan::run() const { call_->run(); }

int64_t LinearPlan::workspace_bytes() const {
  return call_->plan.workers * call_->plan.workspace_bytes;
}

std::ostream& operator<<(std::ostream& out, const LinearPlan& plan) {
  return out << plan.call_->plan;
}

}  // namespace cubemm
