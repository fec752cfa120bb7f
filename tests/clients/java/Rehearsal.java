import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * A stand-in name server that knows no topic, for the client's code to be loaded against. On a busy machine that takes
 * longer than the 3 s which the client allows its first request.
 */
public final class Rehearsal {
    private static final int TOPIC_NOT_EXIST = 17;

    private Rehearsal() {}

    /** Makes one request of a new stand-in, and returns its address. */
    static String perform() throws Exception {
        ServerSocket listener = new ServerSocket(0, 10, InetAddress.getByName("127.0.0.1"));
        new Thread(() -> serve(listener)).start();
        String address = "127.0.0.1:" + listener.getLocalPort();
        ask(address, false);
        return address;
    }

    /** The same for the code of TLS, which takes the real name server. */
    public static void shakeHands(String nameServer) throws InterruptedException {
        try {
            ask(nameServer, true);
        } catch (RemotingException error) {
            // The client proper meets the same trouble, and reports it.
        }
    }

    private static void ask(String address, boolean tls) throws InterruptedException, RemotingException {
        NettyClientConfig config = new NettyClientConfig();
        config.setConnectTimeoutMillis(60_000);
        config.setUseTLS(tls);
        NettyRemotingClient client = new NettyRemotingClient(config);
        client.registerRPCHook(Credentials.hook());
        client.start();
        RemotingCommand request = RemotingCommand.createRequestCommand(105, null);
        request.addExtField("topic", "Rehearsal");
        client.invokeSync(address, request, 60_000);
    }

    private static void serve(ServerSocket listener) {
        try (listener) {
            while (true) {
                Socket socket = listener.accept();
                new Thread(() -> answer(socket)).start();
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    private static void answer(Socket socket) {
        try (socket) {
            DataInputStream input = new DataInputStream(socket.getInputStream());
            while (true) {
                RemotingCommand request = RemotingCommand.decode(ByteBuffer.wrap(input.readNBytes(input.readInt())));
                RemotingCommand reply = RemotingCommand.createResponseCommand(TOPIC_NOT_EXIST, "a rehearsal");
                reply.setOpaque(request.getOpaque());
                Channels.newChannel(socket.getOutputStream()).write(reply.encode());
            }
        } catch (IOException | RemotingCommandException closed) {
            // The client has gone.
        }
    }
}
