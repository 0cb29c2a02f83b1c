#pragma once

#include "frit/training/settings.h"
#include "gflags/gflags.h"

// The flags of `frit train`, and what its checkpoints keep of them.
DECLARE_string(data);
DECLARE_string(eval_data);
DECLARE_int64(eval_every);
DECLARE_int64(steps);
DECLARE_int64(batch_size);
DECLARE_bool(shuffle);
DECLARE_uint64(seed);
DECLARE_double(lr);
DECLARE_int64(warmup_steps);
DECLARE_string(schedule);
DECLARE_double(min_lr);
DECLARE_int64(accumulate);
DECLARE_string(save);
DECLARE_int64(save_every);
DECLARE_string(resume);
DECLARE_int64(log_every);

namespace frit::tools {

void CheckTrainingFlags();
training::TrainingOptions TrainingOptionsFromFlags();

// For a checkpoint after this step.
training::Settings SettingsFromFlags(int64_t step);
// Gives each flag that is not on the command line its value from the checkpoint.
void AdoptSettings(training::Settings settings);

}  // namespace frit::tools
