// Reads {sender, key, headers, body}, and prints whether the sender's own library accepts it.
import { generateKeyPairSync } from "node:crypto";
import { json } from "node:stream/consumers";
import "@shopify/shopify-api/adapters/node";
import { ApiVersion, LogSeverity, shopifyApi } from "@shopify/shopify-api";
import { AlipaySdk } from "alipay-sdk";

const { sender, key, headers, body } = await json(process.stdin);
if (sender === "shopify") {
  const shopify = shopifyApi({
    apiKey: "app", apiSecretKey: key, hostName: "app.example", apiVersion: Object.values(ApiVersion)[0], logger: { level: LogSeverity.Error },
  });
  const { valid } = await shopify.webhooks.validate({ rawBody: body, rawRequest: { method: "POST", url: "/", headers } });
  console.log(valid);
} else {
  const privateKey = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ type: "pkcs1", format: "pem" });
  const alipay = new AlipaySdk({ appId: "app", privateKey, alipayPublicKey: key });
  console.log(alipay.checkNotifySignV2(Object.fromEntries(new URLSearchParams(body))));
}
