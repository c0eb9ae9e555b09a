// Made by `ccsfs setup`, which overwrites this file. opencode has no command hooks, so this passes prompts and tool calls on.
import { execFile } from "node:child_process"

const PROGRAM = "ccsfs"

export const Ccsfs = async ({ directory }) => {
  const mainSessions = new Map() // By sub-agent.
  const running = new Map()
  const toldAfterFailure = new Map()

  const tell = (event, call) =>
    new Promise((resolve) => {
      const child = execFile(PROGRAM, ["hook", "opencode"], { timeout: 10_000 }, (_, output) => {
        try {
          resolve(JSON.parse(output))
        } catch {
          resolve({})
        }
      })
      child.stdin.on("error", () => {})
      child.stdin.end(JSON.stringify({ hook_event_name: event, cwd: directory, ...call }))
    }).catch(() => ({}))

  const describe = ({ tool, sessionID, callID }, args) => ({
    session_id: mainSessions.get(sessionID) ?? sessionID,
    agent_id: mainSessions.has(sessionID) ? sessionID : undefined,
    tool_name: tool,
    tool_use_id: callID,
    tool_input: args,
  })

  return {
    event: async ({ event }) => {
      const session = event.type.startsWith("session.") && event.properties?.info
      if (session?.parentID) mainSessions.set(session.id, mainSessions.get(session.parentID) ?? session.parentID)
    },
    "chat.message": async (input, { parts }) => {
      const typed = parts.find((part) => part.type === "text" && !part.synthetic)
      if (typed) await tell("turn", { ...describe(input), prompt: typed.text })
    },
    "tool.execute.before": async (input, { args }) => {
      const call = describe(input, args)
      const { refused, text } = await tell("before", call)
      if (refused) throw new Error(text)
      running.set(input.callID, call)
    },
    "tool.execute.after": async (input, output) => {
      running.delete(input.callID)
      const { text } = await tell("after", describe(input, input.args))
      if (!text) return
      if (Array.isArray(output.content)) output.content.push({ type: "text", text })
      else output.output += `\n\n${text}`
    },
    // The hook above is not called for a tool that failed.
    "experimental.chat.messages.transform": async (_, { messages }) => {
      for (const part of messages.flatMap((message) => message.parts)) {
        if (part.type !== "tool" || part.state.status !== "error") continue
        const call = running.get(part.callID)
        if (running.delete(part.callID)) toldAfterFailure.set(part.id, (await tell("failed", call)).text)
        const text = toldAfterFailure.get(part.id)
        if (text && !part.state.error.endsWith(text)) part.state.error += `\n\n${text}`
      }
    },
  }
}
