// The app with stand-ins for Apple's frameworks, for testing the driver: StandInApp JOB_FOLDER COMMAND
import BenchKit
import Foundation
import StandIns

let job = URL(fileURLWithPath: CommandLine.arguments[1])
exit(await launch(CommandLine.arguments[2], job: job, on: StandInPlatform()))
