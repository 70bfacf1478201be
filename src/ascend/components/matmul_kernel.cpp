#include "cubemm/ascend/components/matmul_kernel.hpp"

#include <utility>

#include "cubemm/ascend/components/block_context.hpp"

namespace cubemm {

ProblemSchedule::ProblemSchedule(const MatmulProblem& problem, const KernelParams& params,
                                 int64_t blocks) {
  if (problem.is_grouped()) {
    grouped_.Reserve(problem.count());
    for (int64_t group = 0; group < problem.count(); ++group) {
      grouped_.AddGroup(problem.shape_of(group), {params.mL1, params.nL1});
    }
    return;
  }
  const bool is_nd = problem.a_pattern.storage == Storage::kStrided &&
                     problem.b_pattern.storage == Storage::kStrided;
  basic_.emplace(Shape4{problem.m, problem.n, problem.k, problem.batch}, 0, blocks, params,
                 problem.a == DType::kFloat32, is_nd);
  // The rounds add up in C, which must not round them.
  if (params.full_load != FullLoad::kNone || problem.c != DType::kFloat32) {
    basic_->DisableSplitSingleK();
  }
}

ProblemSchedule::Tile ProblemSchedule::operator[](int64_t tile) const {
  const auto region_of = [](const auto& found) {
    return Region{found.mOffset, found.nOffset, found.shape.m, found.shape.n};
  };
  if (basic_) {
    const auto found = basic_->GetTile(tile);
    return {found.batch, region_of(found)};
  }
  const auto found = grouped_.GetTile(tile);
  return {found.group, region_of(found)};
}

void MatmulKernel::operator()() const {
  if (block_context().is_vector_core) return;
  const ProblemTensors tensors(problem, params, addresses);
  const ProblemSchedule schedule(problem, params, GetBlockNum());
  TensorBlock block(problem.types(), params.full_load);
  block.init(problem.largest_shape(), params.block_params(problem));
  SetHF32Mode(params.isHf32 > 0);

  int64_t current = -1;
  const int64_t end = std::min(schedule.size(), most_tiles);
  for (int64_t tile = GetBlockIdx(); tile < end; tile += GetBlockNum()) {
    const auto [index, region] = schedule[tile];
    if (index != std::exchange(current, index)) block.next_problem(problem.shape_of(index));
    const TensorProduct part =
        tensors[index].slice(region.row, region.col, region.rows, region.cols);
    int64_t k = 0;
    do {
      const int64_t length = std::min(schedule.round_k(), part.k() - k);
      block.run(part.slice_k(k, length), {part.m(), part.n(), length});
      k += length;
    } while (k < part.k());
  }
  SetHF32Mode(false);
}

}  // namespace cubemm
