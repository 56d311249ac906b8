import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

/** The processor time that this process has used, the kernel's share included. */
export function cpuMicroseconds(): number {
  const { user, system } = process.cpuUsage();
  return user + system;
}

/** The share of one core that this process uses over `ms`, in percent. */
export async function cpuPercent(ms: number): Promise<number> {
  const before = cpuMicroseconds();
  const start = performance.now();
  await sleep(ms);
  return (cpuMicroseconds() - before) / 1000 / (performance.now() - start) * 100;
}
