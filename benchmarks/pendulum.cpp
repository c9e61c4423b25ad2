// RLtools' PPO on its own Pendulum. pendulum.py defines the capitals, and reads what this prints.

#include <rl_tools/operations/cpu_mux.h>
#include <rl_tools/nn/optimizers/adam/instance/operations_generic.h>
#include <rl_tools/nn/operations_cpu_mux.h>  // without it, the layers do not use BLAS
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
#include <rl_tools/rl/algorithms/ppo/loop/core/operations_generic.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace rlt = rl_tools;
namespace ppo = rlt::rl::algorithms::ppo;

using Device = rlt::devices::DEVICE_FACTORY<>;
using Index = Device::index_t;
using Floats = rlt::numeric_types::Policy<float>;
using Env = rlt::rl::environments::Pendulum<rlt::rl::environments::pendulum::Specification<float, Index>>;
static_assert(Device::DEVICE_ID == rlt::devices::DeviceId::CPU_OPENBLAS);

struct Settings : ppo::loop::core::DefaultParameters<Floats, Index, Env> {
    static constexpr Index EPISODE_STEP_LIMIT = Env::EPISODE_STEP_LIMIT;
    static constexpr Index N_ENVIRONMENTS = OUR_ENVS;
    static constexpr Index ON_POLICY_RUNNER_STEPS_PER_ENV = OUR_ROLLOUT / OUR_ENVS;
    static constexpr Index BATCH_SIZE = OUR_BATCH;
    struct PPO_PARAMETERS : ppo::DefaultParameters<Floats, Index, OUR_BATCH> {
        static constexpr Index N_EPOCHS = OUR_EPOCHS;
        static constexpr float GAMMA = OUR_GAMMA;
        static constexpr float ACTION_ENTROPY_COEFFICIENT = 0;
        static constexpr float INITIAL_ACTION_STD = 2;
    };
};
using Config = ppo::loop::core::Config<Floats, Index, Device::SPEC::RANDOM::ENGINE<>, Env, Settings>;

int main(int, char** arguments) {
    static Config::State<Config> training;
    Device device;
    std::clock_t start = std::clock();
    rlt::malloc(device, training);
    rlt::init(device, training, std::atoi(arguments[1]));
    double reward = 0;
    for (int left = OUR_ROLLOUTS; left > 0; left--) {
        rlt::step(device, training);
        for (Index row = 0; left <= OUR_SCORED && row < OUR_ROLLOUT; row++) {
            reward += rlt::get(training.on_policy_runner_dataset.rewards, row, 0);
        }
    }
    double seconds = double(std::clock() - start) / CLOCKS_PER_SEC;
    std::printf("%f %f\n", seconds, reward / OUR_SCORED / OUR_ROLLOUT * Env::EPISODE_STEP_LIMIT);
}
