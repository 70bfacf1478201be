// A TensorBlock's two engines.
#pragma once

#include <optional>

#include "cubemm/ascend/components/tensor_block.hpp"

namespace cubemm {

class TensorBlock::Backend {
 public:
  virtual ~Backend() = default;

  virtual void init(const GemmShape& problem, const BlockParams& params) = 0;
  virtual void next_problem(const GemmShape& problem) = 0;
  virtual void run(const TensorProduct& tile) = 0;
};

std::unique_ptr<TensorBlock::Backend> make_cpu_backend(const OperandTypes& types,
                                                       FullLoad full_load);
std::unique_ptr<TensorBlock::Backend> make_cube_backend(const OperandTypes& types,
                                                        FullLoad full_load);

/// The MX block for MX types, and otherwise the basic one.
template <Engine E>
class EitherBlock {
 public:
  EitherBlock(E& engine, DType type, FullLoad full_load) {
    if (is_mx(type)) {
      mx_.emplace(engine, full_load);
    } else {
      basic_.emplace(engine, full_load);
    }
  }

  void init(const GemmShape& problem, const BlockParams& params) {
    if (mx_) mx_->Init(problem, std::get<MxMmadParams>(params));
    if (basic_) basic_->Init(problem.k, std::get<BasicMmadParams>(params));
  }

  void next_problem(const GemmShape& problem) {
    if (mx_) mx_->UpdateParamsForNextProblem(problem);
    if (basic_) basic_->Unload();
  }

  void operator()(const TileOf<E>& tile) {
    if (mx_) (*mx_)(tile);
    if (basic_) (*basic_)(tile);
  }

 private:
  std::optional<BlockMmadBasic<E>> basic_;
  std::optional<BlockMmadMx<E>> mx_;
};

}  // namespace cubemm
