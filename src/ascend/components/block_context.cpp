#include "cubemm/ascend/components/block_context.hpp"

#include <algorithm>
#include <atomic>

#include "core/threads.hpp"
#include "cubemm/core/error.hpp"

namespace cubemm {

BlockContext& block_context() {
  thread_local BlockContext context;
  return context;
}

void run_in_context(const BlockContext& context, const std::function<void()>& kernel) {
  struct Restore {
    BlockContext outer = block_context();
    ~Restore() { block_context() = outer; }
  } const restore;
  block_context() = context;
  kernel();
}

void for_each_block(int64_t blocks, const std::function<void(int64_t)>& task) {
  // Each thread starts with the same block in every launch, whose data its caches may still hold.
  const Threads threads;
  const auto workers = static_cast<int>(std::min<int64_t>(blocks, threads.count()));
  std::atomic<int64_t> next = workers;
  const auto work = [&](int worker) {
    for (int64_t block = worker; block < blocks; block = next++) task(block);
  };
  threads.run(workers, std::cref(work));
}

void cpu::launch_kernel(int64_t blocks, const std::function<void()>& kernel, SumOrder order) {
  if (blocks < 1) fail("the launch has ", blocks, " blocks; expected 1 or more");
  const auto run_block = [&](int64_t block) {
    run_in_context({.index = block, .count = blocks, .sum_order = order}, kernel);
  };
  for_each_block(blocks, std::cref(run_block));
}

}  // namespace cubemm
