// A whole mixture-of-experts layer, from the router's choices to the weighted sum.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cubemm/core/epilogue.hpp"
#include "cubemm/core/view.hpp"
#include "cubemm/cpu/context.hpp"

namespace cubemm {

/// One projection of every expert: a stack [E, N, K], or E matrices that are stored apart.
class ExpertWeights {
 public:
  template <std::convertible_to<Operand> Stack>
  ExpertWeights(Stack&& stack) : stack_(Operand(std::forward<Stack>(stack))) {}
  ExpertWeights(std::vector<Operand> matrices) : matrices_(std::move(matrices)) {}

  /// The stack alone, or each matrix.
  std::span<const Operand> parts() const {
    return stack_ ? std::span(&*stack_, 1) : std::span<const Operand>(matrices_);
  }
  int64_t size() const { return stack_ ? stack_->groups() : std::ssize(matrices_); }
  Operand operator[](int64_t expert) const {
    return stack_ ? stack_->group(expert) : matrices_[expert];
  }

 private:
  std::optional<Operand> stack_;
  std::vector<Operand> matrices_;
};

struct MoeOptions {
  Gating gating = Gating::kSwiGlu;
  /// By default 7 for kGptOss, and none for the others. kSquaredRelu takes none.
  std::optional<float> limit{};
  std::optional<ConstView> gate_up_bias{};  // [E, 2I], or [E, I] for kSquaredRelu
  std::optional<ConstView> down_bias{};     // [E, H]
  /// Rounds the input of both products, as in LinearOptions.
  std::optional<DType> activations{};
  /// In place of gate_up_bias, where gate and up are separate weights. Each is [E, I].
  std::optional<ConstView> gate_bias{};
  std::optional<ConstView> up_bias{};
};

/// Keeps views of its arguments, which must outlive it.
class MoE {
 public:
  /// gate_up is [E, 2I, H] and down [E, H, I]. kSquaredRelu has no gate, and takes up [E, I, H].
  MoE(ExpertWeights gate_up, ExpertWeights down, const MoeOptions& options = {});

  /// gate and up are each [E, I, H]. An expert's two have one format, and are both packed or not.
  MoE(ExpertWeights gate, ExpertWeights up, ExpertWeights down, const MoeOptions& options = {});

  int64_t hidden_size() const { return first_.parts().front().k(); }

  /// out [T, H] is the sum over each token's k slots of its weight times its expert's output, in
  /// the order of the ids. `expert_ids` and `expert_weights` are [T, k]. Ids of E or more are
  /// skipped. `out` may be `x` itself.
  void operator()(const Operand& x, std::span<const int64_t> expert_ids,
                  const ConstView& expert_weights, const View& out,
                  const Context& context = {}) const;

 private:
  friend struct Experts;

  ExpertWeights first_;  // gate_up, or gate
  std::optional<ExpertWeights> up_;
  ExpertWeights down_;
  MoeOptions options_;
  Gate gate_;
};

}  // namespace cubemm
