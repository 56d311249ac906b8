/** The `pg` package. Nothing else imports it. */
// @ts-types="npm:@types/pg@^8.15.0"
export { default as pg } from "npm:pg@^8.16.0";
