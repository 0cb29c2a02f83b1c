#pragma once

namespace frit::cuda {

// Makes Frit plan on the real cuDNN for a GPU that is only described to it: one of sm_75, sm_80,
// sm_90 and sm_100. Nothing can be run afterwards.
void PlanForDescribedGpu(int capability);

// How often cuDNN has been asked for engines since the last such call.
int TakeSearches();

}  // namespace frit::cuda
