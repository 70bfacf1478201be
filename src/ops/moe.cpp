#include "cubemm/ops/moe.hpp"

#include <algorithm>

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"
#include "ops/expert_batch.hpp"
#include "ops/overlap.hpp"
#include "ops/share_work.hpp"

namespace cubemm {

namespace {

using namespace cpu::experts;

void check_experts(const char* name, const ExpertWeights& weights, int64_t experts, int64_t n,
                   int64_t k) {
  if (weights.parts().empty()) fail(name, " is an empty list; expected ", experts, " experts");
  if (weights.size() != experts)
    fail(name, " has ", weights.size(), " experts; expected ", experts);
  for (const Operand& part : weights.parts()) {
    check_operand(name, part);
    check_shape(name, part.elements, weights.parts().size() == 1 ? experts : 1, n, k);
    if (!has_scales(part.type())) check_float(name, part.elements);
  }
}

void check_bias(const char* name, const std::optional<ConstView>& bias, int64_t experts,
                int64_t n) {
  if (!bias) return;
  check_float(name, *bias);
  check_shape(name, *bias, 1, experts, n);
}

/// The first expert's weights, which give the layer's sizes.
const Operand& first_of(const char* name, const ExpertWeights& weights) {
  if (weights.parts().empty()) fail(name, " is an empty list; expected a weight that gives H");
  return weights.parts().front();
}

/// One kernel and one plan serve both.
void check_alike(const Operand& gate, const Operand& up) {
  const auto packing = [](const Operand& weights) { return weights.packed ? "packed " : ""; };
  if (gate.type() == up.type() && gate.packed.has_value() == up.packed.has_value()) return;
  fail<TypeError>("up is ", packing(up), name_of(up.type()), "; expected ", packing(gate),
                  name_of(gate.type()), ", as gate is");
}

/// Checks what both constructors share.
Gate checked_gate(const MoeOptions& options, const ExpertWeights& down, int64_t experts,
                  int64_t hidden, int64_t intermediate) {
  constexpr float kGptOssLimit = 7;
  check_experts("down", down, experts, hidden, intermediate);
  check_bias("down_bias", options.down_bias, experts, hidden);
  check_activations(options.activations);
  if (options.gating == Gating::kNone) {
    fail("gating is kNone; expected kSwiGlu, kGptOss, kGeGlu or kSquaredRelu");
  }
  if (options.gating == Gating::kSquaredRelu && options.limit) {
    fail("limit is ", *options.limit, "; expected none, since squared ReLU has no gate");
  }
  const float limit =
      options.limit.value_or(options.gating == Gating::kGptOss ? kGptOssLimit : Gate{}.limit);
  if (!(limit > 0)) fail("limit is ", limit, "; expected a positive number");
  return {options.gating, limit};
}

/// The batches that threads take through the whole layer alone, or 0 if they should share each one.
int64_t separate_batches(const Experts& experts, const Tokens& tokens, int64_t token_bytes,
                         int64_t threads) {
  const int64_t hidden = tokens.x.k();
  const int64_t intermediate = experts.intermediate_size();
  if (threads == 1 || std::min(hidden, intermediate) > kSmallSide) return 0;
  const int64_t weights = 3 * hidden * intermediate;
  const int64_t slots = tokens.count() / threads * tokens.top_k();
  const int64_t rows = slots / std::max<int64_t>(experts.count(), 1);
  const bool is_cached = experts.count() * weights <= kCachedWeights;
  const int64_t worthwhile = slots / ceil_div(kLeastBatchWork, weights + 1);
  if (rows < (is_cached ? kRowsToRepayCachedWeights : kRowsToRepayWeights) || worthwhile == 0)
    return 0;
  const int64_t batches = threads * std::clamp<int64_t>(rows / kRowsToRepayWeights, 1, worthwhile);
  return ceil_div(tokens.count(), batches) * token_bytes <= kBatchBytes / threads ? batches : 0;
}

void run_in_batches(const Experts& experts, const Tokens& tokens, const cpu::Machine& machine) {
  const int64_t threads = machine.threads.count();
  const int64_t count = tokens.count();
  const int64_t token_bytes = bytes_per_token(experts, tokens.x.k(), tokens.top_k());
  const int64_t separate = separate_batches(experts, tokens, token_bytes, threads);
  const int64_t workers = separate != 0 ? threads : 1;
  const int64_t length =
      ceil_div(count, separate != 0 ? separate : ceil_div(count, 1 + kBatchBytes / token_bytes));
  for_each_span(machine.threads, workers, count, length, [&](int /*worker*/, Span batch) {
    run_experts(experts, tokens.slice(batch.first, batch.length), kChunkBytes / workers, machine);
  });
}

}  // namespace

MoE::MoE(ExpertWeights gate_up, ExpertWeights down, const MoeOptions& options)
    : first_(std::move(gate_up)), down_(std::move(down)), options_(options) {
  const int64_t experts = first_.size();
  const int64_t rows = first_of("gate_up", first_).rows();
  const bool has_gate = options.gating != Gating::kSquaredRelu;
  if (has_gate && rows % 2 != 0) fail("gate_up has ", rows, " rows; expected an even number, 2I");
  check_experts("gate_up", first_, experts, rows, hidden_size());
  gate_ = checked_gate(options, down_, experts, hidden_size(), has_gate ? rows / 2 : rows);
  gate_.is_interleaved = options.gating == Gating::kGptOss;
  check_bias("gate_up_bias", options.gate_up_bias, experts, rows);
  if (options.gate_bias || options.up_bias) {
    fail("gate_bias or up_bias is given; expected gate_up_bias, since gate and up are one weight");
  }
}

MoE::MoE(ExpertWeights gate, ExpertWeights up, ExpertWeights down, const MoeOptions& options)
    : first_(std::move(gate)), up_(std::move(up)), down_(std::move(down)), options_(options) {
  const int64_t experts = first_.size();
  const int64_t rows = first_of("gate", first_).rows();
  check_experts("gate", first_, experts, rows, hidden_size());
  check_experts("up", *up_, experts, rows, hidden_size());
  const auto listed = static_cast<int64_t>(std::max(first_.parts().size(), up_->parts().size()));
  for (int64_t expert = 0; expert < listed; ++expert) check_alike(first_[expert], (*up_)[expert]);
  gate_ = checked_gate(options, down_, experts, hidden_size(), rows);
  check_bias("gate_bias", options.gate_bias, experts, rows);
  check_bias("up_bias", options.up_bias, experts, rows);
  if (options.gating == Gating::kSquaredRelu) {
    fail("squared ReLU is given a gate; expected only up and down");
  }
  if (options.gate_up_bias) {
    fail("gate_up_bias is given; expected gate_bias and up_bias, since gate and up are apart");
  }
}

void MoE::operator()(const Operand& x, std::span<const int64_t> expert_ids,
                     const ConstView& expert_weights, const View& out,
                     const Context& context) const {
  const Experts experts{*this};
  experts.check_call(x, std::ssize(expert_ids), expert_weights, out);
  const int64_t top_k = expert_weights.cols;
  if (const auto id = std::ranges::find_if(expert_ids, [](int64_t value) { return value < 0; });
      id != expert_ids.end()) {
    const int64_t slot = id - expert_ids.begin();
    fail("expert_ids[", slot / top_k, ", ", slot % top_k, "] is ", *id,
         "; expected 0 or more, where ", first_.size(), " or more skips the slot");
  }
  experts.check_out_apart(x, extent_of(std::as_bytes(expert_ids)), expert_weights, out, expert_ids);
  if (out.empty()) return;
  run_in_batches(experts, {x, expert_ids, expert_weights, out}, cpu::Machine(context));
}

}  // namespace cubemm
