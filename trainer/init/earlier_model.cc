#include "trainer/init/earlier_model.h"

#include "checkpoint/directories.h"
#include "checkpoint/reader.h"
#include "config/transformer.h"
#include "trainer/data/labels.h"

namespace lockstep::init {

EarlierModel::EarlierModel(std::string path) : path_(std::move(path)) {
  FileSystem& files = local_file_system();
  job_ = checkpoint::Reader(files, checkpoint::locate(files, path_).back()).manifest().config();
}

void EarlierModel::complete(Request& request) const {
  using enum config::Task;
  const config::Task task = config::task_of(job_);
  if (!request.label && task != kNextToken) request.label = job_.data().label();
  // New labels may make classes of a binary label, and the same network serves several labels too.
  const auto is_of_classes = [](config::Task one) {
    return one == kBinary || one == kClasses || one == kMultiLabel;
  };
  if (!request.task && (task == kMultiLabel || !is_of_classes(task))) request.task = task;
  if (!request.task || request.task == task ||
      (is_of_classes(task) && is_of_classes(*request.task)))
    return;
  throw InputError("--task differs from that of {}, so its layers do not fit; write those by hand",
                   path_);
}

void EarlierModel::take_over(Proposal& proposal) const {
  config::Job& job = proposal.job;
  *job.mutable_data()->mutable_feature() = job_.data().feature();
  if (job_.data().has_next_token())
    *job.mutable_data()->mutable_next_token() = job_.data().next_token();
  const config::Model::Loss loss = job.model().loss();
  config::Model& model = *job.mutable_model() = job_.model();
  model.set_loss(loss);
  model.set_init_from(path_);
  if (config::Layer& output = *model.mutable_layer(data::output_layer(model));
      output.has_linear()) {
    output.mutable_linear()->clear_units();
  }
  for (const int layer : config::transformer_layers(model)) {
    model.mutable_layer(layer)->mutable_transformer()->clear_pretrained();
  }
  *job.mutable_optimizer() = job_.optimizer();
  config::Train& train = *job.mutable_train();
  train.set_batch_size(job_.train().batch_size());
  train.set_epochs(job_.train().epochs());
  if (job_.train().has_mode()) train.set_mode(job_.train().mode());

  std::erase_if(proposal.notes, [](const Note& note) {
    return note.path.starts_with("data.feature") || note.path == "model";
  });
  proposal.tell("model.init_from",
                "The features, layers, optimizer and pace are those of this model, and so are the "
                "first weights.");
}

}  // namespace lockstep::init
