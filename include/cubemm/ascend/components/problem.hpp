// A whole matmul and its tiling, over run-time types and layouts.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cubemm/ascend/components/tensor_block.hpp"
#include "cubemm/ascend/tensor/tensor.hpp"
#include "cubemm/schedule/basic_scheduler.hpp"

namespace cubemm {

enum class GroupAxis : uint8_t {
  kM,  // A [M, K] and C [M, N] are cut into rows; B is [G, K, N]
  kK,  // A [M, K] and B [K, N] are cut along K; C is [G, M, N]
};

struct GroupList {
  /// Cumulative. Groups may be empty.
  std::vector<int64_t> ends;
  GroupAxis axis = GroupAxis::kM;

  static GroupList from_counts(std::span<const int64_t> counts, GroupAxis axis = GroupAxis::kM);
};

/// C = activation(A B + bias), with A [m, k] and B [k, n]. The bias is [N], or [G, N] with groups.
struct MatmulProblem {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;
  DType a = DType::kFloat16;
  DType b = a;
  DType c = accumulator_type(a);
  std::optional<DType> bias{};
  Pattern a_pattern{};
  Pattern b_pattern{};
  Activation activation = Activation::kNone;
  std::optional<GroupList> groups{};

  OperandTypes types() const {
    return {a, b, bias.value_or(accumulator_type(a)), a_pattern.transposed, b_pattern.transposed};
  }
  /// Whether the grouped scheduler hands out its tiles, and not the basic one.
  bool is_grouped() const { return groups || is_mx(a); }
  /// Of batch entries or groups.
  int64_t count() const { return groups ? std::ssize(groups->ends) : batch; }
  GemmShape shape_of(int64_t index) const;
  /// The largest m and k of any group.
  GemmShape largest_shape() const;
};

void check(const MatmulProblem& problem);

/// The block takes its sizes and stages from the scheduler's Params, as its getters suggest.
struct KernelParams : BasicSchedulerParams {
  /// For MX types, in place of kL1 and l1BufferNum.
  MxL1Params l1Params{};
  FullLoad full_load = FullLoad::kNone;

  BlockParams block_params(const MatmulProblem& problem) const;
};

/// Scales lie in the paired layout that goes with their operand's pattern. Where groups split K,
/// each group's scales start on a fresh pair.
struct GmAddresses {
  GmAddress a = nullptr;
  GmAddress b = nullptr;
  GmAddress c = nullptr;
  GmAddress bias = nullptr;
  GmAddress scale_a = nullptr;
  GmAddress scale_b = nullptr;
};

/// Where each batch entry or group of a problem lies.
class ProblemTensors {
 public:
  /// One of the arrays in global memory: `count` matrices, `stride` elements apart.
  struct Stack {
    Matrix first;
    int64_t count = 0;
    int64_t stride = 0;

    Matrix operator[](int64_t index) const { return first.shifted(count > 1 ? index * stride : 0); }
    int64_t bytes() const;
  };

  /// `params` say whether A is sliced, or has its batch axis inside. `problem` must outlive this.
  ProblemTensors(const MatmulProblem& problem, const BasicSchedulerParams& params,
                 const GmAddresses& addresses);

  TensorProduct operator[](int64_t index) const;

  Stack a, b, c, bias, scale_a, scale_b;

 private:
  const MatmulProblem& problem_;
  /// Where groups split K: the scales before each group's.
  std::vector<int64_t> first_scales_;
};

}  // namespace cubemm
