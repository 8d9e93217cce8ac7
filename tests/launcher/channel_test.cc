#include "launcher/process/channel.h"

#include <google/protobuf/text_format.h>

#include "launcher/protocol.pb.h"
#include "tests/support/checks.h"

namespace lockstep::launcher {

TEST(MessageText, IsOneLineThatParsesBackWhateverTheBytes) {
  Plan plan;
  plan.set_port(7);
  plan.add_variable(std::string("A=two\nlines \"\xff\0", 15));
  const std::string line = to_line(plan);
  EXPECT_EQ(line.find_first_of(std::string("\n\0", 2)), std::string::npos);
  Plan parsed;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(line, &parsed));
  EXPECT_EQ(parsed.SerializeAsString(), plan.SerializeAsString());
}

}  // namespace lockstep::launcher
