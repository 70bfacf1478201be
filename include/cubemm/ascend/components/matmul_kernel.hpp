// Scheduler + block, for either launcher.
#pragma once

#include <limits>
#include <optional>

#include "cubemm/ascend/components/problem.hpp"
#include "cubemm/schedule/grouped_scheduler.hpp"

namespace cubemm {

/// The tiles of a problem, from its scheduler. Block b takes tiles b, b + blocks, and so on.
class ProblemSchedule {
 public:
  ProblemSchedule(const MatmulProblem& problem, const KernelParams& params, int64_t blocks);

  int64_t size() const { return basic_ ? basic_->GetTileNum() : grouped_.GetTileNum(); }
  TilePlace locate(int64_t tile) const {
    return basic_ ? basic_->locate(tile) : grouped_.locate(tile);
  }
  /// The most K of one call to the block: less than all of it only under split-K.
  int64_t round_k() const { return basic_ ? basic_->GetSplitSingleK() : kAll; }

  static constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

 private:
  std::optional<BlockSchedulerMatmulBasic<>> basic_;
  BlockSchedulerGroupedMatmul grouped_;
};

/// A batched, grouped or MX matmul. Every block of a launch calls the same one.
struct MatmulKernel {
  void operator()() const;

  MatmulProblem problem;
  KernelParams params;
  GmAddresses addresses;
  /// Stops after this many tiles, for an estimate from a sample.
  int64_t most_tiles = ProblemSchedule::kAll;
};

/// The kernel of a documented BlockMmad, whose types, layouts and policy it takes. It has a bias if
/// `addresses` has one.
template <class BlockMmad>
MatmulKernel MakeMatmulKernel(const Shape4& shape, KernelParams params,
                              const GmAddresses& addresses, std::optional<GroupList> groups = {}) {
  constexpr OperandTypes kTypes = BlockMmad::kTypes;
  params.full_load = BlockMmad::DispatchPolicy::kFullLoad;
  return {{Get<0>(shape), Get<1>(shape), Get<2>(shape), Get<3>(shape), kTypes.a, kTypes.b,
           kElementType<typename BlockMmad::CType>,
           addresses.bias != nullptr ? std::optional(kTypes.bias) : std::nullopt,
           BlockMmad::LayoutA::kPattern, BlockMmad::LayoutB::kPattern, BlockMmad::kActivation,
           std::move(groups)},
          params,
          addresses};
}

}  // namespace cubemm
