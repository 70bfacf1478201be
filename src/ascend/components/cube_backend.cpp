#include "ascend/components/backend.hpp"
#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/model/engine.hpp"

namespace cubemm {

namespace {

class CubeBackend final : public TensorBlock::Backend {
 public:
  CubeBackend(const OperandTypes& types, FullLoad full_load)
      : core_(cube::current_core()),
        engine_(core_, types),
        block_(engine_, types.a, full_load),
        is_basic_(!is_mx(types.a)) {
    if (is_basic_) core_.set_layout_transform(true);
  }

  ~CubeBackend() override {
    if (is_basic_) core_.set_layout_transform(false);
  }

  void init(const GemmShape& problem, const BlockParams& params) override {
    block_.init(problem, params);
  }

  void next_problem(const GemmShape& problem) override { block_.next_problem(problem); }

  void run(const TensorProduct& tile) override {
    if (tile.b.packed != nullptr) {
      fail("B is packed for the CPU engine; expected ND or NZ weights on the cube engine");
    }
    engine_.set_hf32(block_context().hf32);
    block_(tile);
  }

 private:
  cube::Core& core_;
  cube::CubeEngine engine_;
  EitherBlock<cube::CubeEngine> block_;
  bool is_basic_;
};

}  // namespace

std::unique_ptr<TensorBlock::Backend> make_cube_backend(const OperandTypes& types,
                                                        FullLoad full_load) {
  return std::make_unique<CubeBackend>(types, full_load);
}

}  // namespace cubemm
