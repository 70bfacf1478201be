// A TensorBlock's two engines.
#pragma once

#include "cubemm/ascend/components/tensor_block.hpp"

namespace cubemm {

class TensorBlock::Backend {
 public:
  virtual ~Backend() = default;

  // As in BlockLoop.
  virtual void configure(const BlockTiling& tiling) = 0;
  virtual void unload() = 0;
  virtual void run(const TensorProduct& tile) = 0;
};

std::unique_ptr<TensorBlock::Backend> make_cpu_backend();
std::unique_ptr<TensorBlock::Backend> make_cube_backend(const OperandTypes& types);

}  // namespace cubemm
