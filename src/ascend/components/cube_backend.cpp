#include "ascend/components/backend.hpp"
#include "cubemm/ascend/components/block_context.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/model/engine.hpp"
#include "cubemm/block/block_loop.hpp"

namespace cubemm {

namespace {

template <template <class> class Staging>
class CubeBackend final : public TensorBlock::Backend {
 public:
  explicit CubeBackend(const OperandTypes& types)
      : core_(cube::current_core()), engine_(core_, types), is_basic_(!is_mx(types.a)) {
    if (is_basic_) core_.set_layout_transform(true);
  }

  ~CubeBackend() override {
    if (is_basic_) core_.set_layout_transform(false);
  }

  void configure(const BlockTiling& tiling) override { loop_.configure(tiling); }
  void unload() override { loop_.unload(); }

  void run(const TensorProduct& tile) override {
    if (tile.b.packed != nullptr) {
      fail("B is packed for the CPU engine; expected ND or NZ weights on the cube engine");
    }
    engine_.set_hf32(block_context().hf32);
    loop_(tile);
  }

 private:
  cube::Core& core_;
  cube::CubeEngine engine_;
  BlockLoop<cube::CubeEngine, Staging<cube::CubeEngine>> loop_{engine_};
  bool is_basic_;
};

}  // namespace

std::unique_ptr<TensorBlock::Backend> make_cube_backend(const OperandTypes& types) {
  if (is_mx(types.a)) return std::make_unique<CubeBackend<SeparateRings>>(types);
  return std::make_unique<CubeBackend<SharedRing>>(types);
}

}  // namespace cubemm
