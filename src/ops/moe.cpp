#include "cubemm/ops/moe.hpp"

#include <algorithm>

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/expert_batch.hpp"
#include "ops/overlap.hpp"
#include "ops/parallel_rows.hpp"

namespace cubemm {

namespace {

constexpr float kGptOssLimit = 7;
// The scratch of all threads together.
constexpr int64_t kBatchBytes = int64_t{64} << 20;
constexpr int64_t kPassBytes = int64_t{16} << 20;

void check_experts(const char* name, const ExpertWeights& weights, int64_t experts, int64_t n,
                   int64_t k) {
  if (weights.size() != experts)
    fail(name, " has ", weights.size(), " experts; expected ", experts);
  for (const Operand& part : weights.parts()) {
    check_operand(name, part);
    check_shape(name, part.elements, weights.parts().size() == 1 ? experts : 1, n, k);
    if (!is_mx(part.type())) check_float(name, part.elements);
  }
}

void check_bias(const char* name, const std::optional<ConstView>& bias, int64_t experts,
                int64_t n) {
  if (!bias) return;
  check_float(name, *bias);
  check_shape(name, *bias, 1, experts, n);
}

/// The batches that threads take through the whole layer alone, or 0 if they should share each one.
/// Small experts have too little work to cover passing values between threads.
int64_t separate_batches(const Experts& experts, const Tokens& tokens, int64_t token_bytes) {
  constexpr int64_t kSmallSide = 512;
  constexpr int64_t kCachedWeights = int64_t{2} << 20;
  constexpr int64_t kLeastWork = int64_t{2} << 20;
  // Each batch reads the weights again, which takes this many rows to repay unless they are cached.
  constexpr int64_t kRepayingRows = 96;
  constexpr int64_t kFewestRows = 4;
  const int64_t threads = num_threads();
  const int64_t hidden = tokens.x.k();
  const int64_t intermediate = experts.intermediate_size();
  if (threads == 1 || std::min(hidden, intermediate) > kSmallSide) return 0;
  const int64_t weights = 3 * hidden * intermediate;
  const int64_t slots = tokens.count() / threads * tokens.top_k();
  const int64_t rows = slots / std::max<int64_t>(experts.gate_up.size(), 1);
  const bool is_cached = experts.gate_up.size() * weights <= kCachedWeights;
  const int64_t worthwhile = slots / ceil_div(kLeastWork, weights + 1);
  if (rows < (is_cached ? kFewestRows : kRepayingRows) || worthwhile == 0) return 0;
  const int64_t batches = threads * std::clamp<int64_t>(rows / kRepayingRows, 1, worthwhile);
  return ceil_div(tokens.count(), batches) * token_bytes <= kBatchBytes / threads ? batches : 0;
}

void run_in_batches(const Experts& experts, const Tokens& tokens) {
  const int64_t count = tokens.count();
  const int64_t token_bytes = bytes_per_token(experts, tokens.x.k(), tokens.top_k());
  const int64_t separate = separate_batches(experts, tokens, token_bytes);
  const int64_t workers = separate != 0 ? num_threads() : 1;
  const int64_t length =
      ceil_div(count, separate != 0 ? separate : ceil_div(count, 1 + kBatchBytes / token_bytes));
  for_each_task(ceil_div(count, length), workers, [&](int /*worker*/, int64_t index) {
    const int64_t first = index * length;
    run_experts(experts, tokens.slice(first, std::min(length, count - first)),
                kPassBytes / workers);
  });
}

}  // namespace

MoE::MoE(ExpertWeights gate_up, ExpertWeights down, const MoeOptions& options)
    : gate_up_(std::move(gate_up)), down_(std::move(down)), options_(options) {
  if (gate_up_.parts().empty()) fail("gate_up is an empty list; expected a weight that gives H");
  const int64_t experts = gate_up_.size();
  const int64_t rows = gate_up_.parts().front().rows();
  if (rows % 2 != 0) fail("gate_up has ", rows, " rows; expected an even number, 2I");
  check_experts("gate_up", gate_up_, experts, rows, hidden_size());
  if (down_.parts().empty()) fail("down is an empty list; expected ", experts, " experts");
  check_experts("down", down_, experts, hidden_size(), rows / 2);
  check_bias("gate_up_bias", options.gate_up_bias, experts, rows);
  check_bias("down_bias", options.down_bias, experts, hidden_size());
  check_activations(options.activations);
  if (options.gating == Gating::kNone) fail("gating is kNone; expected kSwiGlu or kGptOss");

  const bool is_gpt_oss = options.gating == Gating::kGptOss;
  gate_ = {options.gating, options.limit.value_or(is_gpt_oss ? kGptOssLimit : Gate{}.limit),
           is_gpt_oss ? 0 : rows / 2};
  if (!(gate_.limit > 0)) fail("limit is ", gate_.limit, "; expected a positive number");
}

void MoE::operator()(const Operand& x, std::span<const int64_t> expert_ids,
                     const ConstView& expert_weights, const View& out) const {
  const int64_t tokens = x.rows();
  const int64_t top_k = expert_weights.cols;
  check_unpacked("x", x);
  if (!is_mx(x.type())) check_float("x", x.elements);
  check_shape("x", x.elements, 1, tokens, hidden_size());
  check_float("expert_weights", expert_weights);
  check_shape("expert_weights", expert_weights, 1, tokens, top_k);
  if (top_k > kMaxK) fail("each token has ", top_k, " experts; expected at most ", kMaxK);
  check_float("out", out);
  check_output("out", out, 1, tokens, hidden_size());
  if (std::ssize(expert_ids) != tokens * top_k) {
    fail("expert_ids has ", expert_ids.size(), " entries; expected ", tokens, " x ", top_k);
  }
  if (const auto id = std::ranges::find_if(expert_ids, [](int64_t value) { return value < 0; });
      id != expert_ids.end()) {
    const int64_t slot = id - expert_ids.begin();
    fail("expert_ids[", slot / top_k, ", ", slot % top_k, "] is ", *id,
         "; expected 0 or more, where ", gate_up_.size(), " or more skips the slot");
  }

  const Extent written = extent_of(out);
  const auto is_read = [&](const Operand& input) { return overlaps(input, written); };
  // Of a list, only the chosen experts are looked at, so that a call's cost ignores the others.
  const auto is_read_in = [&](const ExpertWeights& weights) {
    const std::span<const Operand> parts = weights.parts();
    if (parts.size() == 1) return is_read(parts.front());
    return std::ranges::any_of(
        expert_ids, [&](int64_t id) { return id < weights.size() && is_read(parts[id]); });
  };
  if ((is_read(x) && x.elements != ConstView(out)) || is_read(expert_weights) ||
      is_read(options_.gate_up_bias.value_or(ConstView{})) ||
      is_read(options_.down_bias.value_or(ConstView{})) || is_read_in(gate_up_) ||
      is_read_in(down_)) {
    fail("out overlaps an input; expected memory of its own, or exactly that of x");
  }
  if (out.empty()) return;
  run_in_batches({gate_up_, down_, options_, gate_}, {x, expert_ids, expert_weights, out});
}

}  // namespace cubemm
