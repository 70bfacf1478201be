#include "cubemm/ascend/components/matmul_kernel.hpp"

#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/kernel/tile_loop.hpp"
#include "cubemm/schedule/tile_queue.hpp"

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

void MatmulKernel::operator()() const {
  if (block_context().is_vector_core) return;
  const ProblemTensors tensors(problem, params, addresses);
  const ProblemSchedule schedule(problem, params, GetBlockNum());
  TensorBlock block(problem.types(), params.full_load);
  block.init(problem.largest_shape(), params.block_params(problem));
  SetHF32Mode(params.isHf32 > 0);

  const auto begin_problem = [&](int64_t index) { block.next_problem(problem.shape_of(index)); };
  const auto run_tile = [&](TilePlace place, std::optional<TilePlace> /*next*/) {
    const auto [index, region] = place;
    const TensorProduct part =
        tensors[index].slice(region.row, region.col, region.rows, region.cols);
    int64_t k = 0;
    do {
      const int64_t length = std::min(schedule.round_k(), part.k() - k);
      block.run(part.slice_k(k, length), {part.m(), part.n(), length});
      k += length;
    } while (k < part.k());
  };
  RoundRobin queue(std::min(schedule.size(), most_tiles), GetBlockNum());
  run_tiles(schedule, queue, static_cast<int>(GetBlockIdx()), begin_problem, run_tile);
  SetHF32Mode(false);
}

}  // namespace cubemm
