// What a kernel knows of the core that it runs on.
#pragma once

#include <cstdint>
#include <functional>

#include "cubemm/cpu/sum_order.hpp"

namespace cubemm {

namespace cube {
class Core;
}

/// Outside any launch, a thread is the only block and runs on the CPU engine.
struct BlockContext {
  int64_t index = 0;
  int64_t count = 1;
  bool is_vector_core = false;
  bool hf32 = false;
  cube::Core* core = nullptr;  // null on the CPU engine
  cpu::SumOrder sum_order = cpu::SumOrder::kSequential;
};

BlockContext& block_context();

inline int64_t GetBlockIdx() { return block_context().index; }
inline int64_t GetBlockNum() { return block_context().count; }

/// Has this core's later Mmads round float32 inputs to HF32.
inline void SetHF32Mode(bool enabled) { block_context().hf32 = enabled; }

/// Calls `kernel` with `context` as the thread's, and then restores the one before.
void run_in_context(const BlockContext& context, const std::function<void()>& kernel);

/// Calls `task(0)` to `task(blocks - 1)` on the library's threads.
void for_each_block(int64_t blocks, const std::function<void(int64_t)>& task);

namespace cpu {
/// Calls `kernel` once for each block index, with the CPU engine under its blocks.
void launch_kernel(int64_t blocks, const std::function<void()>& kernel,
                   SumOrder order = SumOrder::kSequential);
}  // namespace cpu

}  // namespace cubemm
